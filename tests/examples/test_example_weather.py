from support.examples import HANG_UP, install, script
from support.web import Server, stand_in

PORTLANDS = [
    {"name": "Portland", "admin1": region, "country": "United States", "country_code": "US", **position}
    for region, position in [
        ("Oregon", {"latitude": 45.5, "longitude": -122.7}),
        ("Maine", {"latitude": 43.7, "longitude": -70.3}),
    ]
]
READINGS = ["temperature_2m", "apparent_temperature", "relative_humidity_2m", "precipitation", "wind_speed_10m"]
FORECAST = {
    "current": {"time": "2026-01-02T03:00", "weather_code": 73, **dict.fromkeys(READINGS, 20), "precipitation": None},
    "current_units": dict.fromkeys(READINGS, "°F"),
}


async def test_weather(lab):
    places = lab.enter(Server(lambda request: {"results": PORTLANDS}, tls="geocoding-api.open-meteo.com"))
    forecast = lab.enter(Server(tls="api.open-meteo.com"))
    stand_in(lab, {"geocoding-api.open-meteo.com:443": places, "api.open-meteo.com:443": forecast})
    weather = await install(lab, "weather")
    assert weather.read_only_tools() == {"get_weather"}

    script(forecast, (429, {"Retry-After": "0"}, ""), FORECAST)
    now = await weather.json("get_weather", place="Portland, maine, US", units="imperial")
    assert (now["place"], now["conditions"], now["temperature"]) == ("Portland, Maine, United States", "snow", "20 °F")
    assert "Open-Meteo" in now["source"] and "precipitation" not in now
    assert "latitude=43.7" in forecast.requests[1].path and "temperature_unit=fahrenheit" in forecast.requests[1].path
    assert "name=Portland&" in places.requests[0].path
    assert "Oregon" in (await weather.json("get_weather", place="Portland"))["place"]
    assert "Portland, Maine" in await weather.error("get_weather", place="Portland, ME")

    for answer, advice in [
        ({"generationtime_ms": 0.1}, "Check the spelling"),
        ((429, {"Retry-After": "600"}, ""), "limiting requests"),
        ((500, {}, "<html>"), "Try again later"),
        (HANG_UP, "Check the connection"),
    ]:
        script(places, answer)
        assert advice in await weather.error("get_weather", place="Nowhere")
