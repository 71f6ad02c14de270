"""The current weather, from Open-Meteo."""

import time
import unicodedata
from typing import Any, Literal

import httpx

import lulu

Place = dict[str, Any]

PLACES = "https://geocoding-api.open-meteo.com/v1/search"
FORECAST = "https://api.open-meteo.com/v1/forecast"
CREDIT = "Weather data by Open-Meteo.com (CC BY 4.0)"

ATTEMPTS = 3
LONGEST_WAIT = 15  # Seconds. Past this, it is better to tell the model than to keep the user waiting.

UNITS = {
    "metric": {},
    "imperial": {"temperature_unit": "fahrenheit", "wind_speed_unit": "mph", "precipitation_unit": "inch"},
}
READINGS = {
    "temperature": "temperature_2m",
    "feels_like": "apparent_temperature",
    "humidity": "relative_humidity_2m",
    "precipitation": "precipitation",
    "wind": "wind_speed_10m",
}
WMO_CODES = {
    "clear": [0],
    "mostly clear": [1],
    "partly cloudy": [2],
    "overcast": [3],
    "fog": [45, 48],
    "drizzle": [51, 53, 55],
    "freezing drizzle": [56, 57],
    "rain": [61, 63],
    "heavy rain": [65],
    "freezing rain": [66, 67],
    "snow": [71, 73, 77],
    "heavy snow": [75],
    "rain showers": [80, 81, 82],
    "snow showers": [85, 86],
    "thunderstorm": [95],
    "thunderstorm with hail": [96, 99],
}
CONDITIONS = {code: words for words, codes in WMO_CODES.items() for code in codes}

client = httpx.Client(timeout=15)


@lulu.tool(read_only=True)
def get_weather(place: str, units: Literal["metric", "imperial"] = "metric") -> dict[str, str]:
    """Get the current weather in a town or city.

    Args:
        place: Its name, and after a comma its region or country in full if that is needed: Portland, Maine.
        units: Celsius and km/h, or Fahrenheit and mph.
    """
    found = locate(place)
    weather = get(
        FORECAST,
        latitude=found["latitude"],
        longitude=found["longitude"],
        current=",".join(["weather_code", *READINGS.values()]),
        timezone="auto",
        **UNITS[units],
    )
    now, unit = weather["current"], weather["current_units"]
    return {
        "place": label(found),
        "local_time": now["time"],
        "conditions": CONDITIONS.get(now["weather_code"], "unknown"),
        **{name: f"{now[key]} {unit[key]}" for name, key in READINGS.items() if now[key] is not None},
        "source": CREDIT,
    }


def locate(place: str) -> Place:
    """The service is asked for the name alone, and the region picks among its many answers."""
    name, *regions = (part.strip() for part in place.split(","))
    candidates: list[Place] = get(PLACES, name=name, count=100).get("results", [])
    if not candidates:
        raise lulu.ToolError(f"No place is called {name!r}. Check the spelling, or try a larger town nearby.")
    for candidate in candidates:
        if all(lies_in(candidate, region) for region in regions if region):
            return candidate
    choices = "; ".join(map(label, candidates[:8]))
    raise lulu.ToolError(f"Nothing matches {place!r}. Ask for one of these: {choices}.")


def lies_in(place: Place, region: str) -> bool:
    return any(fold(place.get(key, "")) == fold(region) for key in ("admin1", "admin2", "country", "country_code"))


def fold(name: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFKD", name.casefold()) if letter.isalnum())


def label(place: Place) -> str:
    return ", ".join(place[key] for key in ("name", "admin1", "country") if place.get(key))


def get(url: str, **query: str | float) -> dict[str, Any]:
    try:
        return dict(get_patiently(url, query).raise_for_status().json())
    except httpx.RequestError as error:
        raise lulu.ToolError(f"Could not reach Open-Meteo ({error}). Check the connection.") from None
    except (httpx.HTTPStatusError, ValueError):
        raise lulu.ToolError("Open-Meteo gave no usable answer. Try again later.") from None


def get_patiently(url: str, query: dict[str, str | float]) -> httpx.Response:
    for attempt in range(1, ATTEMPTS + 1):
        response = client.get(url, params=query)
        if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
            return response
        header = response.headers.get("Retry-After", "")
        wait = int(header) if header.isdecimal() else attempt
        if wait > LONGEST_WAIT or attempt == ATTEMPTS:
            break
        time.sleep(wait)
    raise lulu.ToolError("Open-Meteo is limiting requests from this address. Try again later.")
