"""Images on their way to a model: scaled, refused, too many, or described by another model."""

import base64
import io
import json
import os
import re

import pytest
from PIL import Image as Pillow

from support.model import fails, says
from wave_code.protocol.errors import ModelError
from wave_code.protocol.messages import UserMessage
from wave_code.sdk import TurnError
from wave_code.system.images import ImageError, fit_image, image_from_bytes, inline_image


def picture(width, height, form="PNG", noise=False, **options):
    made = Pillow.new("RGB", (width, height), "teal")
    if noise:
        made.frombytes(os.urandom(width * height * 3))
    made.save(output := io.BytesIO(), form, **options)
    return image_from_bytes(output.getvalue(), f"{width}x{height}")


def size_of(data):
    return Pillow.open(io.BytesIO(base64.b64decode(data))).size


def sizes_in(request):
    return [size_of(data) for data in re.findall(rb"base64,([\w+/=]+)", request.raw)]


def test_the_content_decides_the_type():
    jpeg = picture(4, 4, "JPEG")
    assert inline_image(f"data:image/png;base64,{jpeg.data.rstrip('=')}").media_type == "image/jpeg"
    for wrong in ("", "aGVsbG8=", "a", "图"):
        with pytest.raises(ImageError):
            inline_image(wrong)


def test_a_heavy_image_is_made_lighter_and_a_photo_upright():
    light = fit_image(picture(700, 700, noise=True), 2000, 500_000)
    assert size_of(light.data) == (700, 700) and len(light.data) * 3 / 4 <= 500_000
    exif = Pillow.Exif()
    exif[0x0112] = 6
    assert size_of(fit_image(picture(40, 20, "JPEG", exif=exif), 2000, 500_000).data) == (20, 40)


async def test_only_an_image_that_does_not_fit_is_scaled(talk, model):
    chat, small = talk(name="claude-x"), picture(400, 300)
    chat.history = [UserMessage("Look.", (small, picture(320, 9000)))]
    await chat(says("Two."))
    assert sizes_in(model.requests[0]) == [(400, 300), (71, 2000)]
    assert small.data.encode() in model.requests[0].raw


@pytest.mark.parametrize("bad", [1, 2, 3])
async def test_a_refused_image_costs_only_itself(talk, model, bad):
    def fussy(request):
        is_bad = any(width == bad for width, _ in sizes_in(request))
        return fails(400, "Could not process image") if is_bad else says("Seen.")

    chat, model.otherwise = talk(), fussy
    chat.history = [UserMessage("First.", (picture(9, 1),))]
    await chat()
    chat.history.append(UserMessage("More.", tuple(picture(n, 1) for n in (1, 2, 3))))
    await chat()
    kept = [width for width, _ in sizes_in(model.requests[-1])]
    assert kept == [9, *(n for n in (1, 2, 3) if n != bad)]
    [notice] = chat.notices
    assert f"{bad}x1" in notice


@pytest.mark.parametrize("declared", [False, True])
def test_a_run_fails_if_the_model_did_not_see_an_image_of_the_prompt(
    wave, model, project, declared
):
    def blind(request):
        is_refused = b"image_url" in request.raw
        return fails(400, "This model does not support images") if is_refused else says("A cat.")

    model.otherwise = blind
    Pillow.new("RGB", (9, 9)).save(project / "pet.png")
    settings = {"models": {"scripted": {"capabilities": {"vision": not declared}}}}
    flags = ("--settings", json.dumps(settings))

    done = wave("-p", "what is in @pet.png", *flags)
    assert done.returncode == 1 and "has not seen" in done.stderr
    assert wave("-c", "-p", "never mind", *flags).returncode == 0


async def test_ask_fails_if_the_model_did_not_see_an_image_of_the_prompt(session, model):
    model.script(fails(400, "This model does not support images"), says("A cat."), says("Fine."))
    async with session() as s:
        with pytest.raises(TurnError, match="has not seen"):
            await s.ask("What is this?", [picture(9, 9)])
        assert await s.ask("Never mind.") == "Fine."


async def test_an_error_that_only_mentions_images_loses_none(talk, model):
    chat, model.otherwise = talk(), fails(400, "The image service is switched off.")
    chat.history = [UserMessage("Look.", (picture(1, 1), picture(2, 1)))]
    with pytest.raises(ModelError):
        await chat()
    await chat(says("Seen."))
    assert len(sizes_in(model.requests[-1])) == 2


async def test_a_body_of_too_many_bytes_loses_its_largest_image(talk, model):
    chat = talk()
    model.otherwise = lambda request: fails(413) if len(request.raw) > 100_000 else says("Seen.")
    images = (picture(40, 40, noise=True), picture(200, 200, noise=True), picture(30, 30))
    chat.history = [UserMessage("Look.", images)]
    await chat()
    assert sizes_in(model.requests[-1]) == [(40, 40), (30, 30)]
    assert "200x200" in chat.notices[0]


async def test_the_vision_model_describes_each_image_once(talk, model):
    chat = talk(WAVE_VISION_MODEL="eye")
    chat.history = [UserMessage("What is wrong here?", (picture(5, 5),))]
    reply = await chat(says("A teal square.", cost=0.25), says("Nothing.", cost=1))
    chat.history.append(UserMessage("Sure?"))
    await chat(says("Yes."))
    seen, *main = model.requests
    assert (seen.body["model"], sizes_in(seen)) == ("eye", [(5, 5)])
    assert "What is wrong here?" in seen.text and reply.usage.cost == 1
    assert chat.spent == [("eye", "vision", 0.25)]
    assert [("A teal square." in one.text, sizes_in(one)) for one in main] == [(True, [])] * 2
    assert chat.shown == "Nothing.Yes."
