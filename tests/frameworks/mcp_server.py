"""A real MCP server over stdio. Run it as a program."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("stock", log_level="CRITICAL")


@server.tool()
def count_stock(item: str) -> str:
    """Counts an item in the warehouse."""
    if item != "apples":
        raise LookupError(f"no such item: {item}")
    return "12 apples"


if __name__ == "__main__":
    server.run()
