import base64
import json
from urllib.parse import parse_qs

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from support.examples import HANG_UP, install, script
from support.web import Server, stand_in

TOKEN = "ya29.made-up-for-tests"
EMAIL = "robot@example.test"
URL = "https://docs.google.com/spreadsheets/d/1a-B_c/edit?gid=0#gid=0"
VALUES = "/v4/spreadsheets/1a-B_c/values"
UPDATE = {"updatedRange": "Sheet1!A2:D2", "updatedCells": 4}
ROWS = [["=1+1", 7, True, None]]


def google(lab):
    api, sign_in = (lab.enter(Server(tls=f"{name}.googleapis.com")) for name in ("sheets", "oauth2"))
    stand_in(lab, {"sheets.googleapis.com:443": api, "oauth2.googleapis.com:443": sign_in})
    return api, sign_in


def refusal(status, message):
    return status, {}, {"error": {"code": status, "message": message}}


@pytest.mark.slow
async def test_with_an_access_token(lab):
    api, sign_in = google(lab)
    sheets = await install(lab, "sheets")
    assert sheets.read_only_tools() == {"read_sheet"}
    assert "lulu secrets set GOOGLE_ACCESS_TOKEN" in await sheets.error("read_sheet", spreadsheet=URL)
    sheets.host.secrets.set("GOOGLE_ACCESS_TOKEN", TOKEN)

    script(api, {"range": "A1"}, {"range": "A1:A501", "values": [["x"]] * 501})
    assert (await sheets.json("read_sheet", spreadsheet=URL, cells="'Q1/Q2 #?'!A1"))["rows"] == []
    assert api.requests[0].path == f"{VALUES}/%27Q1%2FQ2%20%23%3F%27%21A1"
    assert api.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    long = await sheets.json("read_sheet", spreadsheet="1a-B_c")
    assert long["truncated"] and len(long["rows"]) == 500
    assert "URL" in await sheets.error("read_sheet", spreadsheet="my budget")

    script(api, UPDATE, UPDATE, (429, {"Retry-After": "0"}, ""), {"updates": UPDATE})
    await sheets.text("write_sheet", spreadsheet=URL, cells="A2", rows=ROWS)
    await sheets.text("write_sheet", spreadsheet=URL, cells="A2", rows=ROWS, allow_formulas=True)
    assert "Sheet1!A2:D2" in await sheets.text("append_to_sheet", spreadsheet=URL, rows=ROWS)
    assert [(request.method, request.path) for request in api.requests] == [
        ("PUT", f"{VALUES}/A2?valueInputOption=RAW"),
        ("PUT", f"{VALUES}/A2?valueInputOption=USER_ENTERED"),
        *[("POST", f"{VALUES}/A1:append?valueInputOption=RAW&insertDataOption=INSERT_ROWS")] * 2,
    ]
    assert {json.dumps(request.json["values"]) for request in api.requests} == {json.dumps(ROWS)}

    for answer, advice in [
        (refusal(400, "Unable to parse range: x"), "Unable to parse range: x. Check the range"),
        (refusal(401, "Expired"), "lulu secrets set GOOGLE_ACCESS_TOKEN"),
        (refusal(403, "No"), "has the scope"),
        ((404, {}, "<html>"), "URL or ID"),
        ((429, {"Retry-After": "600"}, ""), "nothing was changed"),
        (refusal(503, "Unavailable"), "may have been made"),
        (HANG_UP, "may have been made"),
    ]:
        script(api, answer)
        assert advice in await sheets.error("append_to_sheet", spreadsheet=URL, rows=ROWS)
        assert len(api.requests) == 1
    assert not sign_in.requests


@pytest.mark.slow
async def test_with_a_service_account(lab):
    api, sign_in = google(lab)
    sheets = await install(lab, "sheets", GOOGLE_SERVICE_ACCOUNT_KEY="key.json")
    assert "does not hold the text" in await sheets.error("read_sheet", spreadsheet=URL)

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file = json.dumps({"client_email": EMAIL, "private_key": pem.decode()}, indent=2)
    lab.run("secrets", "set", "GOOGLE_SERVICE_ACCOUNT_KEY", input=file)
    script(sign_in, (400, {}, {"error": "invalid_grant"}))
    assert "invalid_grant" in await sheets.error("read_sheet", spreadsheet=URL)

    script(sign_in, {"access_token": "brief", "expires_in": 1}, {"access_token": "lasting", "expires_in": 3599})
    script(api, {"range": "A1"}, {"range": "A1"}, refusal(403, "No"))
    await sheets.json("read_sheet", spreadsheet=URL)
    await sheets.json("read_sheet", spreadsheet=URL)
    assert f"share the spreadsheet with {EMAIL}" in await sheets.error("read_sheet", spreadsheet=URL)
    assert [request.headers["Authorization"] for request in api.requests] == ["Bearer brief", *["Bearer lasting"] * 2]
    assert len(sign_in.requests) == 2

    (assertion,) = parse_qs(sign_in.requests[0].body.decode())["assertion"]
    _, claims, signature = (base64.urlsafe_b64decode(f"{part}==") for part in assertion.split("."))
    key.public_key().verify(signature, assertion.rpartition(".")[0].encode(), padding.PKCS1v15(), hashes.SHA256())
    assert json.loads(claims).items() >= {"iss": EMAIL, "aud": "https://oauth2.googleapis.com/token"}.items()
