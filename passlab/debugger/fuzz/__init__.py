"""`pl.fuzz`: random programs, aimed at the rules under test, and checked, blamed and reduced."""
