"""The front ends of twenty questions: the game page, the report and the terminal."""
