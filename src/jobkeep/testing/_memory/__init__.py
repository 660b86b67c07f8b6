"""The queue of the `sql` folder, in memory. Scenario tests hold the two to the same outcomes."""
