"""`doctor`: what is wrong with a live server, or in a saved log."""
