"""Finding a call in the log."""

import datetime

from support.lab import fill_log


async def test_calls_are_found_by_status_date_and_text(lab):
    fill_log(lab, 72)
    lab.tool("a", "return 1")
    host = await lab.host()
    await host.call("a", {"name": 'Zoë "Z"'}), await host.call("nothing")

    def found(**filters):
        return [entry["id"] for entry in host.log.entries(**filters)]

    assert found(status="error") == found(search="CAFÉ is") == found(search="0% c") == [10]
    assert (
        found(search='zoë "z"') == found(search='a(name="Zoë') == [73]
        and found(search="_") == found(search="1%d") == []
    )
    assert found(status="failed") == [10, 74] and found(status="failed", since="1d") == [74]
    assert found(since="150m") == [71, 72, 73, 74] and found(since=str(datetime.date.today())) == found(since="today")
    assert found(status="ok", plugin="filler", last=1) == [72]


async def test_the_command_line_has_the_same_filters(lab):
    fill_log(lab, 100)
    assert [each["id"] for each in lab.json("log", "--status", "error", "--since", "1w", "--search", "closed")] == [10]
    assert "is not a date" in lab.run("log", "--since", "03/04/2026", code=1).stderr
    assert "They are: ok," in lab.run("log", "--status", "eror", code=1).stderr


async def test_changing_an_entry_changes_no_other(lab):
    fill_log(lab, 2)
    first, second = (await lab.host()).log.entries()
    first["refusals"].append("read /etc")
    assert second["refusals"] == []
