// A library that has none of the functions that its name promises. It hides a real one that the machine may have.
