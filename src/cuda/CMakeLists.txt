baton_add_folders(baton .)
