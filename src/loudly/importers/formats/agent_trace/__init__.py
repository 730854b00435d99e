"""The dumps of `AgentTrace`, and of trace classes that people wrote for themselves."""
