"""The pack `test`: what the suite's scenarios ask for, as far as a pack can offer it."""

import asyncio

from conformance_samples import PNG, WAV, Account, Choices, Colour, Consent, Defaults, Name, Topic

from plugins_sdk import Audio, Context, File, Image, ToolError, hookimpl, prompt, resource, tool

TOOLS, PROMPTS = [], []


def listed(items):
    return lambda function: items.append(function) or function


@listed(TOOLS)
def simple_text() -> str:
    """Returns text."""
    return "This is a simple text response for testing."


@listed(TOOLS)
def image_content() -> Image:
    """Returns a picture."""
    return Image(PNG)


@listed(TOOLS)
def audio_content() -> Audio:
    """Returns a sound."""
    return Audio(WAV)


@listed(TOOLS)
def embedded_resource() -> File:
    """Returns a file."""
    return File("This is an embedded resource content.", "text/plain", "test://embedded-resource")


@listed(TOOLS)
def multiple_content_types() -> list[str | Image | File]:
    """Returns text, a picture and a file."""
    file = File('{"test":"data","value":123}', "application/json", "test://mixed-content-resource")
    return ["Multiple content types test:", Image(PNG), file]


@listed(TOOLS)
def error_handling() -> str:
    """Always fails."""
    raise ToolError("This tool intentionally returns an error for testing")


@listed(TOOLS)
async def tool_with_progress(ctx: Context) -> str:
    """Reports progress three times."""
    for done in (0, 50, 100):
        ctx.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


@listed(TOOLS)
def tool_with_logging(ctx: Context) -> str:
    """Logs three lines."""
    for step in ("execution started", "processing data", "execution completed"):
        ctx.log(f"Tool {step}")
    return "Done."


@listed(TOOLS)
def elicitation(message: str, ctx: Context) -> str:
    """Asks for an account."""
    return f"User response: {ctx.elicit(message, Account)}"


@listed(TOOLS)
def input_required_result_request_state(ctx: Context) -> str:
    """Asks for consent, and goes on where it was."""
    return f"state-ok: {ctx.elicit('Go on?', Consent)}"


@listed(TOOLS)
def input_required_result_multi_round(ctx: Context) -> str:
    """Asks two questions, one after the other."""
    return f"{ctx.elicit('Your name?', Name)}, {ctx.elicit('Your colour?', Colour)}"


def asking_tool(name, form):
    @tool(name=name, description="Has the user fill in a form.")
    def ask(ctx: Context) -> str:
        return f"Elicitation completed: {ctx.elicit('Please fill this in.', form)}"

    return ask


TOOLS += [
    tool(name="logging_tool")(tool(tool_with_logging)),
    asking_tool("elicitation_sep1034_defaults", Defaults),
    asking_tool("elicitation_sep1330_enums", Choices),
    asking_tool("streaming_elicitation", Name),
    asking_tool("input_required_result_elicitation", Name),
    asking_tool("input_required_result_tampered_state", Consent),
]


@listed(PROMPTS)
def simple_prompt() -> str:
    """Has no arguments."""
    return "This is a simple prompt for testing."


@listed(PROMPTS)
@prompt(complete={"arg1": ["paris", "park", "party"]})
def prompt_with_arguments(arg1: str, arg2: str) -> str:
    """Repeats its arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@listed(PROMPTS)
def prompt_with_embedded_resource(resourceUri: str) -> list:
    """Holds a file."""
    file = File("Embedded resource content for testing.", "text/plain", resourceUri)
    return [file, "Please process the embedded resource above."]


@listed(PROMPTS)
def prompt_with_image() -> list:
    """Holds a picture."""
    return [Image(PNG), "Please analyze the image above."]


@listed(PROMPTS)
def input_required_result_prompt(ctx: Context) -> str:
    """Asks what it is to be about."""
    return f"Write about {ctx.elicit('About what?', Topic)}."


@resource("test://static-text", mime_type="text/plain")
def static_text() -> str:
    """Some text."""
    return "This is the content of the static text resource."


@resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    """A picture."""
    return PNG


@resource("test://watched-resource")
def watched() -> str:
    """Can be subscribed to."""
    return "Nothing has changed."


@resource("test://template/{id}/data")
def data(id: str) -> dict:
    """The data for an id."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@hookimpl
def runic_tools():
    return TOOLS


@hookimpl
def runic_prompts():
    return PROMPTS


@hookimpl
def runic_resources():
    return [static_text, static_binary, watched, data]
