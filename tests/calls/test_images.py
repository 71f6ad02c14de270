"""Images, from a tool to the model, the terminal, an MCP client and the disk."""

import base64
import json
import os
import shutil
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from PIL import Image

import lulu
from lulu import limits
from lulu.testing import ScriptedModel, call
from lulu_sandbox.image_formats import examine
from support.bundles import SERVER, serving
from support.examples import install
from support.images import picture
from support.lab import LANGUAGES, LULU, clean, of_type, turn, write
from support.providers import calls

PNG = picture()
FRAMES = {"save_all": True, "append_images": [Image.new("RGB", (3, 2), "blue")]}
WRITTEN = [
    ("PNG", {}),
    ("PNG", FRAMES),
    ("JPEG", {}),
    ("JPEG", {"progressive": True, "comment": b"\xff\xd9"}),
    ("GIF", {}),
    ("GIF", FRAMES),
    ("WEBP", {}),
    ("WEBP", {"lossless": True}),
    ("WEBP", FRAMES),
]


def show(lab, language="py"):
    """The tool `show` returns its text, if any, and an image for each string of base64."""
    bodies = {
        "py": "return [*input.get('text', []), *(lulu.Image(base64.b64decode(each)) for each in input['images'])]",
        "js": "return [...(input.text ?? []), ...input.images.map((b) => config.image(Buffer.from(b, 'base64')))]",
    }
    lab.tool("show", bodies[language], language, head="import base64, lulu" * (language == "py"))


def showing(*images, **more):
    return {"images": [base64.b64encode(image).decode() for image in images], **more}


def stored(result):
    return [(each["media_type"], Path(each["path"]).read_bytes()) for each in result.attachments]


@pytest.mark.parametrize(("format", "options"), WRITTEN)
def test_a_whole_image_passes_and_no_beginning_of_it_does(format, options):
    data = picture(format, **options)
    assert examine(data) == (f"image/{format.lower()}", 3, 2)
    for length in range(len(data)):
        with pytest.raises(ValueError, match=r"cut short|is not a PNG"):
            examine(data[:length])


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
async def test_images_come_alone_or_with_text_and_are_checked(lab, language):
    show(lab, language)
    host, jpeg = await lab.host(), picture("JPEG")
    result = await host.call("show", showing(PNG, jpeg, text=["Two:", {"n": 2}]))
    assert (result.content.replace(" ", ""), stored(result)) == (
        'Two:\n{"n":2}',
        [("image/png", PNG), ("image/jpeg", jpeg)],
    )
    assert result.attachments[0]["path"] in host.log.entries()[-1]["content"]
    for images, said in [
        ([b"<svg onload='alert(1)'/>"], "is not a PNG, JPEG, GIF or WebP image"),
        ([PNG[:8] + b"<script>"], "damaged or cut short"),
        ([PNG + bytes(limits.IMAGE_BYTES)], "the limit is 5.0 MiB"),
        ([picture(size=(8001, 1))], "8001 by 1 pixels"),
        ([PNG] * 21, "limit of 20 images"),
    ]:
        result = await host.call("show", showing(*images))
        assert (result.status, result.attachments) == ("error", []) and said in result.content


@pytest.mark.slow
async def test_a_tool_with_pandas_gives_each_figure_as_one_image_and_its_typo_is_only_an_error(lab):
    """One worker serves all of this, since the libraries take a second to import."""
    write(lab.project / "sales.csv", "n\n1")
    head = "import lulu, pandas, PIL.Image, matplotlib.pyplot as plt"
    lab.tool("draw", "return eval(input['code'])", head=head, timeout=120)
    host = lab.unloaded_host()
    await host.grant("draw", "filesystem:read:.")

    async def draw(code):
        return await host.call("draw", {"code": code})

    # What the libraries probe, as they are imported and as they first draw, is not blamed.
    typo = await draw("pandas.read_csv('salse.csv').plot()")
    assert (typo.status, typo.missing) == ("error", []) and typo.content.endswith("directory: 'salse.csv'")
    clean(chart := await draw("pandas.read_csv('sales.csv').plot()"))
    assert len(chart.attachments) == 1 and host.plugin("draw").missing == []

    first = stored(await draw("plt.plot([1, 2]) and plt.gcf()"))
    assert stored(await draw("plt.plot([2, 1]) and plt.gcf()")) != first
    assert stored(await draw("plt.plot([1, 2]) and plt.gcf()")) == first, "Each figure starts blank."
    for parts in ("plt.plot([1], [2], [3], [4])", "pandas.DataFrame({'a': [1], 'b': [2]}).hist()"):
        assert len((await draw(parts)).attachments) == 1, parts
    result = await draw("{'map': PIL.Image.new('CMYK', (4, 5))}")
    assert result.content == '{"map": "(image 1)"}' and Image.open(result.attachments[0]["path"]).size == (4, 5)
    private = write(lab.outside / "private.png", PNG)
    assert (await draw(f"lulu.Image({str(private)!r})")).missing == [f"filesystem:read:{private}"]


@pytest.mark.slow
async def test_every_provider_is_sent_the_images_also_after_the_home_has_moved(lab, provider):
    show(lab)
    gif = picture("GIF")
    provider.script = [calls(("show", showing(PNG)), ("show", showing(gif, text=["A GIF."])))]
    host = await lab.host()
    conversation = provider.conversation(host)
    results = of_type(await turn(conversation, "Show me."), "tool_result")
    assert provider.images() == [("image/png", PNG), ("image/gif", gif)] and not provider.refusals
    assert {each["media_type"] for result in results for each in result.to_json()["attachments"]} == {
        "image/png",
        "image/gif",
    }
    await host.close()
    async with lulu.Host(shutil.move(lab.home, lab.root / "moved"), lab.project) as host:
        await turn(provider.conversation(host, id=conversation.id), "Again.")
        assert len(provider.images()) == 2
        host.conversations.delete(conversation.id)
        assert list(host.home.attachments.iterdir()) == []


async def test_a_model_that_cannot_see_is_told_so(lab, provider):
    show(lab)
    host, provider.sees = await lab.host(), False
    provider.script = [calls(("show", showing(PNG)))]
    conversation = provider.conversation(host)
    events = await turn(conversation, "Show me.")
    assert events[-1].status == "ok" and "did not take the images" in of_type(events, "notice")[0].text
    await turn(conversation, "And now?")
    assert "you cannot see it" in provider.results()[0] and len(provider.refusals) == 1

    conversation.model = blind = ScriptedModel("No.")
    blind.sees_images = False
    await turn(conversation, "And you?")
    result = blind.requests[0].messages[2]
    assert result.attachments == () and "you cannot be sent images" in result.text


async def test_only_the_latest_images_are_sent_or_stored(lab, monkeypatch):
    show(lab)
    images = [picture(colour=(n, 0, 0)) for n in (1, 2, 3)]
    monkeypatch.setattr(limits, "SENT_IMAGES", 1)
    monkeypatch.setattr(limits, "STORED_IMAGE_BYTES", 2 * len(images[0]))
    model = ScriptedModel(*(call("show", **showing(image)) for image in images), "Done.")
    await turn((await lab.host()).conversation(model), "Show me.")
    gone, old, latest = [message for message in model.requests[-1].messages if message.role == "tool"]
    assert "no longer stored" in gone.text and "only the latest" in old.text
    assert [len(each.attachments) for each in (gone, old, latest)] == [0, 0, 1]


@pytest.mark.slow
async def test_a_servers_image_passes_through_lulu_mcp_and_a_false_one_does_not(lab):
    serving(lab, SERVER.replace('[{"type": "text", "text": text}]', "eval(text)"))
    lab.run("grant", "kit")
    real, false = ({"type": "image", "mimeType": "image/png", "data": data} for data in showing(PNG, b"<p>")["images"])
    server = StdioServerParameters(command=LULU[0], args=[*LULU[1:], "mcp"], env=dict(os.environ))
    async with Client(server) as client:
        image, text = (await client.call_tool("s__run", {"code": repr([real, false])})).content
    assert (image.mime_type, image.data) == ("image/png", real["data"]) and "is not a PNG" in text.text


@pytest.mark.slow
async def test_the_terminal_gives_the_path_of_what_the_workspace_example_reads(lab, model):
    workspace = await install(lab, "workspace")
    write(lab.project / "shot.PNG", PNG), write(lab.project / "text.png", "text")
    assert "is not a PNG" in await workspace.error("read_file", file_path="text.png")
    assert Path(lab.run("call", "read_file", "file_path=shot.PNG").stdout.strip()).read_bytes() == PNG
    model.script = [calls(("read_file", {"file_path": "shot.PNG"}))]
    said = lab.run("ask", "Look.", *model.flags).stderr
    (conversation,) = lab.json("conversations")
    (path,) = (lab.home / "attachments" / conversation["id"]).iterdir()
    assert f"Image: {path}" in said and f"Image: {path}" in lab.run("conversations", "show", conversation["id"]).stdout
    assert str(path) in json.dumps(lab.json("conversations", "show", conversation["id"]))
