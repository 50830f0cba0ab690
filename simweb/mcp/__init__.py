"""`simweb mcp`: the client as tools for an AI agent, over the Model Context Protocol."""
