from runic_mcp.cli.main import runic

runic(prog_name="runic")
