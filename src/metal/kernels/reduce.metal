// A team owns a row. It folds the row once for each reduction, and then writes the outputs.
inline void run(thread const Operands& at, Place place) {
  const Team team = team_of(at, place);
  const Results results = fold_each(at, team);
  if (!team.has_row) return;
  if (team.lane == 0) store_folded(at, team.row, 0, results);
  if (!has_whole_outputs) return;
  for (Index position = team.lane; position < size::length(at); position += team.lanes) {
    store_whole(at, team.row, position, results);
  }
}
