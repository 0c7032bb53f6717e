import numpy as np
import pandas as pd

from stream_app.demo.data_package import find_data
from stream_app.demo.flights import load_flights


def test_flights_are_in_time_order_with_their_own_airports_weather():
    data = find_data(print)
    flights = load_flights(data)

    expected = pd.read_csv(data / "flights.csv.zip").dropna(subset="arr_delay")
    expected = expected.sort_values(["time_hour", "minute"], kind="stable")
    weather = pd.read_csv(data / "weather.csv")
    expected = expected.merge(weather, how="left", on=["origin", "time_hour"])
    assert len(set(flights.ids)) == len(expected)
    assert flights.times[0] == pd.Timestamp("2013-01-01 05:15", tz="America/New_York").timestamp()
    assert (np.diff(flights.times) >= 0).all()
    np.testing.assert_array_equal(flights.arrival_delay, expected["arr_delay"])
    np.testing.assert_array_equal(flights.fields["carrier"], expected["carrier"])
    np.testing.assert_array_equal(flights.weather["visibility"], expected["visib"])


def test_the_backlog_knows_only_flights_that_had_landed():
    flights = load_flights(data := find_data(print), 3_000)
    rows = pd.read_csv(data / "flights.csv.zip", nrows=5_000).dropna(subset="arr_delay")
    rows = rows.sort_values(["time_hour", "minute"], kind="stable")[:3_000]
    rows["left"] = flights.times
    rows = rows[rows.dest == "ORD"]
    # Chicago's clocks are an hour behind New York's.
    end, start = (60 * (t // 100) + t % 100 for t in (rows.sched_arr_time, rows.sched_dep_time))
    landed = rows.left + 60 * (end + 60 - start + rows.arr_delay)
    lost = rows.arr_delay - rows.dep_delay
    expected = [lost[(landed < t) & (landed >= t - 3 * 3600)].mean() for t in rows.left]
    backlog = flights.fields["dest_backlog"][flights.fields["dest"] == "ORD"]
    np.testing.assert_allclose(backlog, np.nan_to_num(expected), atol=1e-9)
