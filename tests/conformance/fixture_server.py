"""An MCP server on the official SDK, with what the suite's scenarios ask for. It is mounted as `test`.

With `--older` it speaks only the revisions that open with `initialize`, as most published servers do.
"""

import asyncio
import json
import os
import sys
from base64 import b64encode

from conformance_samples import PNG, WAV, Account, Choices, Colour, Consent, Defaults, Name, Topic
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

MODERN_VERSION = "2026-07-28"
PICTURE = types.ImageContent(data=b64encode(PNG).decode(), mime_type="image/png")
ROOTS = types.ListRootsRequest()
ANSWERS = {
    "elicitation/create": types.ElicitResult,
    "sampling/createMessage": types.CreateMessageResult,
    "roots/list": types.ListRootsResult,
}

server = MCPServer("fixture", version="1", log_level="WARNING")


def is_modern(ctx):
    return ctx.protocol_version >= MODERN_VERSION


def file(uri, text, mime_type="text/plain"):
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text, mime_type=mime_type))


def form(model, message="Please fill this in."):
    params = types.ElicitRequestFormParams(message=message, requested_schema=model.model_json_schema())
    return types.ElicitRequest(params=params)


def sampling(text):
    message = types.SamplingMessage(role="user", content=types.TextContent(text=text))
    return types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=[message], max_tokens=100))


async def ask(ctx, state=None, **questions):
    """The client's answers as text or, under 2026-07-28, the result that asks for them."""
    if not is_modern(ctx):
        answers = {key: await ctx.session.send_request(q, ANSWERS[q.method]) for key, q in questions.items()}
    else:
        answers = ctx.input_responses or {}
        if questions.keys() - answers.keys() or ctx.request_state != state:
            return types.InputRequiredResult(input_requests=questions, request_state=state)
    return f"state-ok: {[answers[key].model_dump(exclude_none=True) for key in questions]}"


def add_asking_tool(name, state=None, **questions):
    @server.tool(name, description="Asks the client.")
    async def asking_tool(ctx: Context):
        return await ask(ctx, state, **questions)


add_asking_tool("elicitation_sep1034_defaults", defaults=form(Defaults))
add_asking_tool("elicitation_sep1330_enums", choices=form(Choices))
add_asking_tool("streaming_elicitation", user_name=form(Name))
add_asking_tool("input_required_result_elicitation", user_name=form(Name))
add_asking_tool("input_required_result_sampling", capital_question=sampling("What is the capital of France?"))
add_asking_tool("input_required_result_list_roots", client_roots=ROOTS)
add_asking_tool("input_required_result_request_state", "asked", confirm=form(Consent))
add_asking_tool("input_required_result_tampered_state", "asked", confirm=form(Consent))
add_asking_tool(
    "input_required_result_multiple_inputs",
    "asked",
    user_name=form(Name),
    greeting=sampling("Say hello."),
    client_roots=ROOTS,
)


@server.tool()
async def elicitation(message: str, ctx: Context):
    """Asks for an account."""
    return await ask(ctx, account=form(Account, message))


@server.tool("sampling")
async def sample(prompt: str, ctx: Context):
    """Asks the client's model."""
    return await ask(ctx, reply=sampling(prompt))


@server.tool()
async def input_required_result_multi_round(ctx: Context):
    """Asks two questions, one after the other."""
    if ctx.request_state != "second" and not isinstance(first := await ask(ctx, "first", step1=form(Name)), str):
        return first
    return await ask(ctx, "second", step2=form(Colour))


@server.tool()
async def input_required_result_capabilities(ctx: Context):
    """Asks only what the client says that it can answer."""
    questions = {"elicitation": form(Name), "sampling": sampling("Say hello.")}
    able = ctx.client_capabilities
    return await ask(ctx, **{key: question for key, question in questions.items() if getattr(able, key) is not None})


@server.tool()
async def missing_capability(ctx: Context):
    """Needs sampling."""
    if ctx.client_capabilities.sampling is None:
        needed = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "This tool needs sampling.", needed)
    return await ask(ctx, reply=sampling("Say hello."))


@server.tool()
def simple_text():
    """Returns text."""
    return "This is a simple text response for testing."


@server.tool()
def image_content():
    """Returns a picture."""
    return PICTURE


@server.tool()
def audio_content():
    """Returns a sound."""
    return types.AudioContent(data=b64encode(WAV).decode(), mime_type="audio/wav")


@server.tool()
def embedded_resource():
    """Returns a file."""
    return file("test://embedded-resource", "This is an embedded resource content.")


@server.tool()
def multiple_content_types():
    """Returns text, a picture and a file."""
    data = file("test://mixed-content-resource", '{"test":"data","value":123}', "application/json")
    return ["Multiple content types test:", PICTURE, data]


@server.tool()
def error_handling():
    """Always fails."""
    raise ToolError("This tool intentionally returns an error for testing")


@server.tool()
async def tool_with_progress(ctx: Context):
    """Reports progress three times."""
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


@server.tool("logging_tool")
@server.tool()
async def tool_with_logging(ctx: Context):
    """Logs three lines."""
    for step in ("execution started", "processing data", "execution completed"):
        await ctx.info(f"Tool {step}")
        await asyncio.sleep(0.05)
    return "Done."


@server.tool()
async def trigger_tool_change(ctx: Context):
    """Adds a tool."""
    add_asking_tool(f"added{len(await server.list_tools())}", user_name=form(Name))
    await (ctx.notify_tools_changed() if is_modern(ctx) else ctx.session.send_tool_list_changed())


@server.tool()
async def trigger_prompt_change(ctx: Context):
    """Adds a prompt."""
    server.prompt(f"added{len(await server.list_prompts())}")(simple_prompt)
    await (ctx.notify_prompts_changed() if is_modern(ctx) else ctx.session.send_prompt_list_changed())


@server.prompt()
def simple_prompt():
    """Has no arguments."""
    return "This is a simple prompt for testing."


@server.prompt()
def prompt_with_arguments(arg1: str, arg2: str):
    """Repeats its arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt()
def prompt_with_embedded_resource(resourceUri: str):
    """Holds a file."""
    content = file(resourceUri, "Embedded resource content for testing.")
    return [{"role": "user", "content": content}, "Please process the embedded resource above."]


@server.prompt()
def prompt_with_image():
    """Holds a picture."""
    return [{"role": "user", "content": PICTURE}, "Please analyze the image above."]


@server.prompt()
async def input_required_result_prompt(ctx: Context):
    """Asks what it is to be about."""
    return await ask(ctx, user_context=form(Topic))


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[word for word in ("paris", "park", "party") if word.startswith(argument.value)])


@server.resource("test://static-text", mime_type="text/plain")
def static_text():
    """Some text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", mime_type="image/png")
def static_binary():
    """A picture."""
    return PNG


@server.resource("test://watched-resource")
def watched():
    """Can be subscribed to."""
    return "Nothing has changed."


@server.resource("test://template/{id}/data", mime_type="application/json")
def data(id: str):
    """The data for an id."""
    return json.dumps({"id": id, "templateTest": True, "data": f"Data for ID: {id}"})


async def exit_when_probed(context, call_next):
    """Some older servers do this, and the host then starts them again with `initialize`."""
    if is_modern(context):
        os._exit(1)
    return await call_next(context)


if __name__ == "__main__":
    if "--older" in sys.argv:
        server.middleware.append(exit_when_probed)
    server.run()
