"""What is stored and what is sent: structs, the SQLite log and the stores. Imports no other layer."""
