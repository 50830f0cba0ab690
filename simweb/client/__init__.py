"""The Python client, which the command line and the MCP server are built on."""
