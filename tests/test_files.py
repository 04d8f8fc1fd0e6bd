import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import real
from markets import wild

import zhuge as zg
from zhuge.market import tables

OHLCV = ["open", "high", "low", "close", "volume"]
HOURS = pd.date_range("2024-01-12", periods=60, freq="h", tz="UTC", name="time")
CANDLES = (wild(0, 60)[OHLCV] * 400).round(2).set_axis(HOURS)
NAIVE = CANDLES.tz_localize(None)
SECONDS = HOURS.as_unit("s").asi8
HEADER = "time,open,high,low,close\n"


def read(content, name="c.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return zg.read_candles(name, **options)


def timed(times, name="time"):
    return CANDLES.set_axis(pd.Index(times, name=name))


def flat(*times):
    return HEADER + "".join(f"{time},{10 + row},99,1,{11 + row}\n" for row, time in enumerate(times))


def assert_same(found, expected=CANDLES):
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_freq=False, check_index_type=False)
    assert str(found.index.tz) == "UTC"


def test_real_files_give_the_expected_answer_or_refusal():
    answers = json.loads(real.path("user-files/expected.json").read_text(encoding="utf-8"))
    assert len(answers) == 16
    for name, expected in answers.items():
        path = real.path(f"user-files/{name}")
        if expected.get("must_reject"):
            with pytest.raises(zg.ZhugeError, match=r"1\.70027E\+12.*rounded"):
                zg.read_candles(path)
            continue
        candles = zg.read_candles(path)
        assert len(candles) == expected["rows"], name
        for end, row in (("first", 0), ("last", -1)):
            assert candles.index[row] == pd.Timestamp(expected[f"{end}_time"]), name
            assert candles["close"].iloc[row] == expected[f"{end}_close"], name
        assert list(candles)[:5] == OHLCV and candles["volume"].sum() > 0, name


@pytest.mark.parametrize(
    ("name", "row", "volume"),
    [
        ("cryptodatadownload_Binance_BTCUSDT_d.csv", -1, 11296.26307),
        ("mt5_BTCUSD_H1.csv", 0, 32917),
        ("investing_Bitcoin Historical Data.csv", -1, 251_640),
        ("kraken-ohlcvt_XBTUSD_1440.csv", 0, 0.1),
    ],
)
def test_real_files_give_the_right_volume(name, row, volume):
    assert zg.read_candles(real.path(f"user-files/{name}"))["volume"].iloc[row] == volume


@pytest.mark.parametrize("kind", ["csv", "parquet", "feather"])
def test_a_clean_file_reads_back_bit_for_bit_with_the_users_columns(kind):
    own = {"mySignal": np.arange(300), "price": np.nan, "v": 0.5, "t": 3, "regime": "bull, then\nbear"}
    candles = wild(1).assign(open_interest=1e9 / 7, **own)
    candles[OHLCV[:4]] *= 1e-7
    candles = candles[list(candles)[::-1]]
    getattr(candles, f"to_{kind}")(f"c.{kind}")
    assert_same(zg.read_candles(f"c.{kind}"), candles)


CSV = CANDLES.to_csv()
LINES = CSV.splitlines(keepends=True)
SPELLINGS = {
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "bom and no header": "\ufeff" + "".join(LINES[1:]),
    "no last line end": CSV.rstrip(),
    "tabs": CANDLES.to_csv(sep="\t"),
    "pipes": CANDLES.to_csv(sep="|"),
    "spaces after commas": CSV.replace(",", ", "),
    "trailing commas": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "decimal commas": CANDLES.to_csv(sep=";", decimal=","),
    "quoted decimal commas": CANDLES.to_csv(decimal=","),
    "thousands": CANDLES.to_csv(float_format="${:,.2f}".format),
    "titles and blank rows": "Export\nFrom,2024-01-12\n\n" + "".join([*LINES[:9], ",,,,,\n  \n", *LINES[9:]]),
    "units row": "".join([LINES[0], "UTC,USD,USD,USD,USD,BTC\n", *LINES[1:]]),
    "joined files": "".join([*LINES[:30], LINES[0], *LINES[25:]]),
    "descending": CANDLES[::-1].to_csv(),
    "row numbers": CANDLES.reset_index().to_csv(),
    "unnamed index": CANDLES.rename_axis(None).to_csv(),
    "other order": CANDLES.reset_index().rename(columns=str.title).iloc[:, ::-1].to_csv(index=False),
    "chinese": "时间,开盘价,最高价,最低价,收盘价,成交量\n" + "".join(LINES[1:]),
    "yfinance": pd.concat({"7203.T": CANDLES}, axis=1, names=["Ticker", "Price"]).swaplevel(axis=1).to_csv(),
    "clutter": CANDLES.assign(symbol="BTC", close_time=SECONDS + 3599, ignore=0).to_csv(),
    "close time first": timed(SECONDS + 3600, "close_time").assign(open_time=SECONDS).to_csv(),
    "no header": timed(SECONDS).assign(count=7).to_csv(header=False),
    "mixed epochs": timed(SECONDS * 1000 ** (np.arange(60) % 4)).to_csv(),
    "serials": timed(SECONDS / 86_400 + 25_569).to_csv(),
    "offsets": CANDLES.tz_convert("Asia/Kolkata").to_csv(),
    "gmt offset": CANDLES.tz_convert("America/St_Johns").to_csv(date_format="%d.%m.%Y %H:%M:%S.000 GMT%z"),
    **{
        layout: NAIVE.to_csv(date_format=layout)
        for layout in (
            *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H:%M", "%y-%m-%d %H:%M", "%Y%m%d%H%M"),
            *("%d-%b-%y %H:%M", "%A, %B %d, %Y %H:%M", "%Y年%m月%d日 %H:%M", "%Y-%m-%d %I-%p"),
        )
    },
    **{
        f"date and {clock}": timed(HOURS.strftime(clock)).assign(date=HOURS.strftime("%Y%m%d")).to_csv()
        for clock in ("%H:%M", "%H%M%S", "%H%M")
    },
    "metatrader 4": NAIVE.to_csv(header=False, date_format="%Y.%m.%d %H:%M").replace(" ", ","),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_give_the_same_candles(spelling):
    assert_same(read(SPELLINGS[spelling]))


ROWS = [[int(time) * 1000, *row] for time, row in zip(SECONDS, CANDLES.to_numpy().tolist(), strict=True)]
JSON = {
    "rows": json.dumps(ROWS),
    "envelope": json.dumps({"code": "0", "data": [list(map(str, row)) for row in ROWS]}),
    "arrays": json.dumps(dict(zip("tohlcv", zip(*ROWS, strict=True), strict=True))),
    "records": CANDLES.reset_index().to_json(orient="records", date_format="iso"),
    **{orient: CANDLES.to_json(orient=orient, date_format="iso") for orient in ("columns", "split", "table")},
}


@pytest.mark.parametrize("shape", JSON)
def test_json_gives_the_same_candles(shape):
    assert_same(read(JSON[shape], "c.json"))


def test_a_json_row_that_lacks_a_value_is_refused():
    with pytest.raises(zg.ZhugeError, match="row 2 has 5 values"):
        read(json.dumps([ROWS[0], ROWS[1][:5]]), "c.json")


def test_json_lines_and_archives_give_the_same_candles():
    assert_same(read("\n".join(map(json.dumps, ROWS)), "c.jsonl"))
    assert_same(read(gzip.compress(JSON["rows"].encode()), "c.json.gz"))
    with zipfile.ZipFile("c.ZIP", "w") as archive:
        archive.writestr("c.csv", CSV)
        archive.writestr("__MACOSX/._c.csv", "")
    assert_same(zg.read_candles("c.ZIP"))
    with zipfile.ZipFile("c.ZIP", "a") as archive:
        archive.writestr("d.csv", CSV)
    with pytest.raises(zg.ZhugeError, match="one file, not 2"):
        zg.read_candles("c.ZIP")


def test_the_one_sheet_with_candles_is_read():
    with pd.ExcelWriter("c.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"notes": ["from my broker"]}).to_excel(book, sheet_name="Notes")
        NAIVE.to_excel(book, sheet_name="BTC", startrow=2, startcol=1)
    assert_same(zg.read_candles("c.xlsx"))
    with pd.ExcelWriter("c.xlsx", engine="openpyxl", mode="a") as book:
        NAIVE.to_excel(book, sheet_name="ETH")
    with pytest.raises(zg.ZhugeError, match="'BTC', 'ETH'"):
        zg.read_candles("c.xlsx")


def test_a_stored_number_among_decimal_commas_is_not_taken_for_thousands():
    NAIVE[:3].assign(volume=["2,5", "3,5", 7]).to_excel("c.xlsx")
    assert zg.read_candles("c.xlsx")["volume"].tolist() == [2.5, 3.5, 7]
    NAIVE[:3].assign(volume=["2,5", "3,5", 1.234]).to_excel("c.xlsx")
    with pytest.raises(zg.ZhugeError, match="Row 3"):
        zg.read_candles("c.xlsx")


def test_a_rule_can_name_every_column():
    own = {"RSI 14": 1, "200 EMA": 2, "in": 3, "Open Interest": 4, "A组": 5, "Change %": "6%"}
    candles = read(CANDLES.assign(**own).to_csv())
    assert (zg.evaluate("rsi_14 + _200_ema + _in + open_interest + A组 + 100 * change", candles) == 21).all()


def test_a_funding_rate_is_charged_only_if_it_is_settlements():
    settled = np.where(HOURS.hour % 8 == 0, 0.0001, 0)
    assert read(CANDLES.assign(fundingRate=settled).to_csv())["funding"].tolist() == settled.tolist()
    assert list(read(CANDLES[::8].assign(funding_rate=0.0001).to_csv()))[-1] == "funding"
    assert list(read(CANDLES.assign(funding_rate=0.0001).to_csv()))[-1] == "funding_rate"
    assert "funding" not in read(CANDLES.assign(**{"Funding (%)": settled * 100}).to_csv())


def test_no_volume_is_invented():
    prices = CANDLES[OHLCV[:4]]
    assert list(read(prices.to_csv(header=False))) == list(read(prices.assign(Vol="-").to_csv())) == OHLCV[:4]
    assert "volume" not in read(prices.assign(volume_ma=3.0, volume_z=1.0).to_csv())


def test_of_two_volumes_the_base_coins_is_taken():
    both = CANDLES[OHLCV[:4]].assign(**{"Volume (USD)": CANDLES.eval("volume * low"), "Volume (BTC)": CANDLES.volume})
    assert_same(read(both.to_csv())[OHLCV])


def test_arguments_settle_what_the_file_cannot():
    dates = flat("01/02/2024", "01/03/2024")
    assert read(dates, dayfirst=True).index.month.tolist() == [2, 3]
    assert read(dates, dayfirst=False).index.day.tolist() == [2, 3]
    prices = "time;open;high;low;close\n2024-01-01;1.234;1.300;1.200;1.250\n"
    assert [read(prices, decimal=mark)["open"].item() for mark in ".,"] == [1.234, 1234]
    assert read(prices.replace(";", ","))["open"].item() == 1.234


def test_one_late_value_settles_the_decimal_mark():
    rows = [f"{1704067200 + 60 * row};1.234;1.300;1.200;1.250\n" for row in range(1500)]
    assert read("".join(rows) + "1704167220;1.234;1.300;999,5;1.250\n")["open"].iloc[0] == 1234


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("start", ["2024-03-09", "2024-11-02"])
def test_local_times_run_through_a_change_of_the_clocks(start, step):
    candles = timed(pd.date_range(start, periods=60, freq="h", tz="UTC"))
    local = candles.tz_convert("America/New_York").tz_localize(None)[::step]
    assert_same(read(local.to_csv(), tz="America/New_York"), candles)


def test_tz_moves_only_times_that_have_no_zone():
    assert_same(read(NAIVE.shift(8, freq="h").to_csv(), tz="+08:00"))
    assert_same(read(CSV, tz="Asia/Tokyo"))
    assert_same(read(SPELLINGS["no header"], tz="Asia/Tokyo"))


NEW_YORK = {"tz": "America/New_York"}
REFUSALS = [
    ("", {}, "no candles"),
    (HEADER, {}, "no candles"),
    (CSV.encode("utf-16"), {}, "UTF-8"),
    ((CSV * 3 + "é,1,1,1,1,1\n").encode("cp1252"), {}, "UTF-8"),
    (flat("01/02/2024", "01/03/2024"), {}, "'01/02/2024' may be.*dayfirst="),
    (flat("01/02/2024 23:00", "02/02/2024 00:00"), {}, "dayfirst="),
    (flat("13/02/2024", "14/02/2024", "02/15/2024"), {}, "Row 3.*'02/15/2024'"),
    (flat("13/02/2024"), {"dayfirst": False}, "'13/02/2024'.*dayfirst=False"),
    (flat("2024-01-01", "Total"), {}, "Row 2.*'Total'"),
    (flat("2024-01-01", ""), {}, "Row 2.*empty"),
    (flat("2024-01-01 25:00"), {}, "time of day"),
    (flat("2024-01-01 09:00 CST"), {}, "CST"),
    (flat("2024-01-01 09:00Z", "2024-01-01 10:00"), {}, "Row 2.*no time zone"),
    (flat(1, 2, 3), {}, "'1' is not a time"),
    (flat("1.70027E+12", "1.70035E+12", "1.70044E+12"), {}, "rounded"),
    (flat("45292.04", "45292.08"), {}, "rounded"),
    (flat("2024-11-03 00:00", "2024-11-03 01:00", "2024-11-03 02:00"), NEW_YORK, "Row 2.*clocks change.*tz="),
    (flat("2024-03-10 01:00", "2024-03-10 02:00"), NEW_YORK, "Row 2.*clocks change"),
    (flat("2024-11-03 01:00", "2024-11-03 01:00"), {}, "2024-11-03 01:00.*tz="),
    (NAIVE.rename_axis("Time (UTC+8)").to_csv(), {}, "not in UTC.*tz="),
    (timed(SECONDS * 1000 + 3_599_999).to_csv(), {}, "close of a bar.*open_time"),
    (CANDLES.rename_axis("Close time").to_csv(), {}, "'Close time'.*open_time"),
    (CANDLES.assign(Symbol=["BTC"] * 30 + ["ETH"] * 30).to_csv(), {}, "Row 31.*'ETH'.*'BTC'"),
    (pd.concat({"BTC": CANDLES, "ETH": CANDLES}, axis=1).to_csv(), {}, "one symbol a file"),
    ("time;open;high;low;close\n2024-01-01;1.234;1.300;1.200;1.250\n", {}, r"'1\.234'.*decimal="),
    (HEADER + '2024-01-01,"1,234","1,300",999,"1,250"\n', {}, "'1,234'.*decimal="),
    (HEADER + "2024-01-01,1,234.5,1,300.5,1,200.5,1,250.5\n", {}, "Line 2 has 9 fields"),
    (HEADER + "2024-01-01,about 2,3,1,2\n", {}, "Row 1.*'about 2'"),
    (HEADER + "2024-01-01,null,null,null,null\n2024-01-02,2,3,1,2\n", {}, "Row 1.*nan"),
    (HEADER + "2024-01-01,2000,3000,1000,25", {}, "far outside"),
    (CANDLES.assign(volume=-1).to_csv(), {}, "not a volume"),
    (CANDLES[["open", "close", "high", "low"]].to_csv(header=False), {}, "Row 1.*Add a header"),
    (CANDLES[["close", "high", "low", "open"]].to_csv(header=False), {}, "close seems to come before"),
    (CANDLES[[*OHLCV[:4], "close", "volume"]].to_csv(header=False), {}, "a price, not a volume"),
    ("Zeit,Schluss,Hoch,Tief,Erster\n2024-01-01,2,3,1,2\n", {}, "no open column.*Schluss"),
    (CSV[:-25], {}, "2024-01-14 11:00.*cut short"),
    (CANDLES.to_csv(float_format="%.2f")[:-2], {}, "last line looks cut short"),
    (CSV, {"tz": "Mars/Olympus"}, "tz='Mars/Olympus'"),
    (CSV, {"tz": 8}, "tz=8"),
    (CSV, {"decimal": ";"}, "decimal"),
]


@pytest.mark.parametrize(("content", "options", "message"), REFUSALS, ids=[case[2] for case in REFUSALS])
def test_what_could_be_misread_is_refused_with_the_cause(content, options, message):
    with pytest.raises(zg.ZhugeError, match=message):
        read(content, **options)


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "xlsx", "parquet", "feather", "zip", "gz"])
@pytest.mark.parametrize("content", [b"", b"[1, 2]", b'{"a": 1}', b"[[1], 2]", bytes(range(256))], ids=range(5))
def test_a_damaged_file_is_refused_by_name(suffix, content):
    with pytest.raises(zg.ZhugeError, match=rf"c\.{suffix}: "):
        read(content, f"c.{suffix}")


def test_a_path_is_local_and_may_start_at_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("c.csv").write_text(CSV)
    assert_same(zg.read_candles("~/c.csv"))
    for path, message in (("http://127.0.0.1/c.csv", "local file"), (".", "not a file"), (None, "local file")):
        with pytest.raises(zg.ZhugeError, match=message):
            zg.read_candles(path)


@pytest.mark.parametrize(
    ("limit", "name", "size"),
    [
        *[("MAX_BYTES", name, 3000) for name in ("c.csv", "c.csv.zip", "c.csv.gz")],
        ("MAX_SLOW_BYTES", "c.xlsx", 15_000),
        *[("MAX_ROWS", name, 59) for name in ("c.csv", "c.parquet", "c.feather")],
    ],
)
def test_a_file_past_a_limit_is_refused(monkeypatch, limit, name, size):
    writers = {"xlsx": NAIVE.to_excel, "parquet": NAIVE.to_parquet, "feather": NAIVE.to_feather}
    writers.get(name[2:], NAIVE.to_csv)(name)
    assert_same(zg.read_candles(name))
    monkeypatch.setattr(tables, limit, size)
    with pytest.raises(zg.ZhugeError, match=f"more than {size:,}"):
        zg.read_candles(name)
