"""Google Sheets, through version 4 of its API."""

import re
import time
from typing import Any
from urllib.parse import quote

import httpx
from credentials import access_token, sharing_advice

import lulu

Cell = str | float | bool | None

ATTEMPTS = 4
LONGEST_WAIT = 15  # Seconds. Past this, it is better to tell the model than to keep the user waiting.
MOST_ROWS = 500
SPREADSHEET = re.compile(r"(?:https://docs\.google\.com/spreadsheets/(?:u/\d+/)?d/)?([\w-]+)(?:[/?#].*)?")

client = httpx.Client(base_url="https://sheets.googleapis.com/v4/spreadsheets/", timeout=20)


@lulu.tool(read_only=True)
def read_sheet(spreadsheet: str, cells: str = "A:ZZ") -> dict[str, Any]:
    """Read cells from a Google spreadsheet, as they are displayed. Empty cells at the end of a row are left out.

    Args:
        spreadsheet: Its URL or ID.
        cells: A range such as Sheet1!A1:D20, or a tab's name. Without a name, the first tab is meant.
    """
    answer = call("GET", address(spreadsheet, cells))
    rows = answer.get("values", [])
    return {"range": answer["range"], "truncated": len(rows) > MOST_ROWS, "rows": rows[:MOST_ROWS]}


@lulu.tool
def write_sheet(spreadsheet: str, cells: str, rows: list[list[Cell]], allow_formulas: bool = False) -> str:
    """Overwrite cells in a Google spreadsheet.

    Args:
        spreadsheet: Its URL or ID.
        cells: The range to fill, or its first cell, such as Sheet1!B2.
        rows: The values, row by row. An empty text clears a cell, and null leaves it alone.
        allow_formulas: Treat text as if it were typed, so that =A1+1 is a formula. Only if the user asked for that.
    """
    query = {"valueInputOption": input_option(allow_formulas)}
    return summary(call("PUT", address(spreadsheet, cells), params=query, json={"values": rows}))


@lulu.tool
def append_to_sheet(spreadsheet: str, rows: list[list[Cell]], cells: str = "A1", allow_formulas: bool = False) -> str:
    """Add rows below a table in a Google spreadsheet.

    Args:
        spreadsheet: Its URL or ID.
        rows: The values, row by row.
        cells: A tab's name, or a range that touches the table. Without a name, the first tab is meant.
        allow_formulas: Treat text as if it were typed, so that =A1+1 is a formula. Only if the user asked for that.
    """
    # By default, Sheets would write over whatever lies below the table.
    query = {"valueInputOption": input_option(allow_formulas), "insertDataOption": "INSERT_ROWS"}
    answer = call("POST", f"{address(spreadsheet, cells)}:append", params=query, json={"values": rows})
    return summary(answer["updates"])


def input_option(allow_formulas: bool) -> str:
    return "USER_ENTERED" if allow_formulas else "RAW"


def summary(update: dict[str, Any]) -> str:
    return f"Wrote {update.get('updatedCells', 0)} cell(s) in {update.get('updatedRange', 'the sheet')}."


def address(spreadsheet: str, cells: str) -> str:
    if not (match := SPREADSHEET.fullmatch(spreadsheet.strip())):
        raise lulu.ToolError("Give the spreadsheet's URL, or the ID that follows /d/ in it.")
    if not cells.strip(". "):
        raise lulu.ToolError("Give a range such as Sheet1!A1:D20.")
    return f"{match[1]}/values/{quote(cells, safe='')}"


def call(method: str, path: str, **options: Any) -> dict[str, Any]:
    response = send_patiently(method, path, options)
    try:
        answer: dict[str, Any] = response.json()
    except ValueError:
        answer = {}
    if response.is_success and answer:
        return answer
    if response.is_client_error:
        reason = answer.get("error", {}).get("message", response.reason_phrase)
        raise lulu.ToolError(f"Google Sheets refused: {reason.rstrip('.')}. {advice(response.status_code)}")
    raise lulu.ToolError(f"Google Sheets gave no usable answer (HTTP {response.status_code}). {what_now(method)}")


def send_patiently(method: str, path: str, options: dict[str, Any]) -> httpx.Response:
    """Only a rate limit is retried: it is the one failure that proves that nothing was done."""
    for attempt in range(1, ATTEMPTS + 1):
        response = send(method, path, options)
        if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
            return response
        header = response.headers.get("Retry-After", "")
        wait = int(header) if header.isdecimal() else 2**attempt
        if wait > LONGEST_WAIT or attempt == ATTEMPTS:
            break
        time.sleep(wait)
    raise lulu.ToolError("Google Sheets is limiting requests, and nothing was changed. Try again in a minute.")


def send(method: str, path: str, options: dict[str, Any]) -> httpx.Response:
    headers = {"Authorization": f"Bearer {access_token()}"}
    try:
        return client.request(method, path, headers=headers, **options)
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise lulu.ToolError(f"Could not reach Google ({error}). Nothing was sent; check the connection.") from None
    except httpx.RequestError:
        raise lulu.ToolError(f"Google Sheets did not answer. {what_now(method)}") from None


def what_now(method: str) -> str:
    return (
        "Try again later." if method == "GET" else "The change may have been made: read the sheet before repeating it."
    )


def advice(status: int) -> str:
    return {
        401: "An access token lasts an hour: renew it with `lulu secrets set GOOGLE_ACCESS_TOKEN`.",
        403: f"Check that the Sheets API is enabled, and {sharing_advice()}.",
        404: "Check the spreadsheet's URL or ID.",
    }.get(status, "Check the range and the rows. A tab's name with spaces goes in single quotes.")
