"""What smolagents leaves behind: a memory dump, a console log, or a notebook that holds one."""
