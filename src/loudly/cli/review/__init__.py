"""`loudly review`. `command` reads the flags, and hands over to the module of the mode that they ask for."""
