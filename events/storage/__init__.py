"""The SQLite log and the stores. All SQL is in this folder, behind queries with names."""
