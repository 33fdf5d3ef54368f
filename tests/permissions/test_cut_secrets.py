"""A cut through a secret does not let a part of it past the filter."""

import json

import pytest

from support.model import calls, says
from wave_code.config.secrets import Secrets
from wave_code.protocol.text import abridged
from wave_code.system.output import cut_middle
from wave_code.tools.file_access import shorten

VALUE = "Zq8vLm2Xw9Rt4Yb7Kc3Nd6Pf1Hs5Jg0TaUe2"
SHAPED = [f"ghp_{VALUE}", f'API_KEY="{VALUE}"', f"https://app:{VALUE}@db/a"]


def shows_a_part(text):
    return any(VALUE[start : start + 6] in text for start in range(len(VALUE) - 5))


@pytest.mark.parametrize("secret", SHAPED)
@pytest.mark.parametrize("cut", [shorten, abridged, lambda text, size: cut_middle(text, size, "")])
def test_wave_s_own_cuts_at_every_place(secret, cut):
    line = "a=1," * 60 + f"{secret}," + "b=2," * 600 + f"{secret}," + "c=3," * 60
    results = [Secrets().redact(cut(line, size)) for size in range(200, 700)]
    assert not any(map(shows_a_part, results))
    assert "[redacted]" in results[-1] and "[redacted]" not in results[0]


def test_the_tools_on_a_minified_file(wave, model, files):
    def line(before, between=0):
        return json.dumps(["x " * before, f"ghp_{VALUE}", "y " * between, "needle", "z " * 3000])

    files({"read.json": line(2484), "grep.json": line(2000, 33)})
    model.script(calls("Read", file_path="read.json"))
    model.script(calls("Grep", pattern="needle", path="grep.json", output_mode="content"))
    model.otherwise = says("Done.")
    wave("-p", "go")
    for request in model.requests[1:]:
        assert "line cut" in request.last and not shows_a_part(request.last)


@pytest.mark.parametrize("size", range(len(VALUE) // 2, len(VALUE)))
def test_what_a_program_leaves_of_a_known_key(size):
    secrets = Secrets([VALUE])
    assert secrets.redact(f"key '{VALUE[:size]}...'") == "key '[redacted]...'"
    assert secrets.redact(f"key '...{VALUE[-size:]}'") == "key '...[redacted]'"


def test_the_ordinary_half_of_a_key_stays_readable():
    code = 'name = "billing-service-secret"; key.startswith("sk-proj-")'
    assert Secrets(["billing-service-secret-Zq8vLm2Xw9", f"sk-proj-{VALUE}"]).redact(code) == code


@pytest.mark.parametrize("password", ["MyApp2024_Secure!1", "k8s2prod-1a9Xk2Lq"])
def test_the_name_that_a_password_starts_with_stays_readable(password):
    code = "database = MyApp2024_test; cluster = k8s2prod-east"
    assert Secrets([password]).redact(code) == code


def test_the_text_beside_what_is_left_of_a_key_stays():
    secrets = Secrets([f"{VALUE}="])
    assert secrets.redact(f"tag={VALUE[-20:]}=") == "tag=[redacted]"
    assert secrets.redact(f"{VALUE[:20]}=true") == "[redacted]=true"
