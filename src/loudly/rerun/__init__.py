"""What resume and replay need of a recorded run, whatever the framework."""
