"""The server for coding assistants, which speaks the Model Context Protocol. It needs `mcp`."""
