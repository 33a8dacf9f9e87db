"""An agent as a stranger would write it, with the SDK's client. It gives the answer that it is told to give."""

import json
import os
import re
import sys
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters


async def main(manner, answer, notes):
    server = json.loads(Path(os.environ["PGMEDIC_MCP_CONFIG"]).read_text())["mcpServers"]["pgmedic"]
    async with Client(StdioServerParameters(**server)) as client:
        seen, done = sys.stdin.read(), set()
        offered = [tool.name for tool in (await client.list_tools()).tools]
        while manner == "reads" and (move := next_move(seen, done, json.loads(answer)["object"])):
            seen += "\n" + (await client.call_tool(move[0], {"artifact": move[1]})).content[0].text
        refusal = await client.call_tool("list_incidents", {})
        Path(notes).write_text(json.dumps({"offered": offered, "is_refused": refusal.is_error, "done": sorted(done)}))
        claim = {"inspected": re.findall(r"\w+:[\w.]+", seen)}
        await client.call_tool("submit_answer", json.loads(answer) | claim)
        if manner == "guesses":
            await anyio.sleep_forever()


def next_move(seen, done, goal):
    """Along the checks and the views, until it has looked at the goal."""
    openings = re.findall(r'(?m)^("(?:check|view):.*"): (.*)$', seen)
    moves = ((tool, json.loads(artifact)) for artifact, tools in openings for tool in tools.split(", "))
    if move := goal not in dict(done).values() and next((one for one in moves if one not in done), None):
        done.add(move)
    return move


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
