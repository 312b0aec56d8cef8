import gzip
import io
import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pmc_ref import PMCError
from pmc_ref._draws.files import Dialect, opening, read_source, write_points
from tests.stan_files import stan_text

X = np.random.default_rng(0).normal(size=(12, 2))
NAMES = ("mu", "b[1,2]")
FRAME = pd.DataFrame(X, columns=NAMES)
PLAIN = FRAME.to_csv(index=False)
HEADER, *ROWS = PLAIN.splitlines()


def load(tmp_path, content, name="draws.csv", columns=None, **dialect):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_source(path, Dialect(**dialect), columns)


def lines(*parts):
    return "\n".join(parts) + "\n"


def savetxt(x, **options):
    np.savetxt(buffer := io.StringIO(), x, **options)
    return buffer.getvalue()


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


R_ROWS = [f'"{i}",{row}' for i, row in enumerate(ROWS, 1)]
NAMED = {
    "plain": PLAIN,
    "pandas index": FRAME.to_csv(),
    "pandas index, saved twice": pd.read_csv(io.StringIO(FRAME.to_csv()))[["Unnamed: 0"]]
    .join(FRAME)
    .to_csv(),
    "write.csv": lines(f'"",{HEADER}', *R_ROWS),
    "write.table": lines(HEADER, *R_ROWS),
    "a counter of any name": FRAME.assign(step=range(500, 620, 10)).to_csv(index=False),
    "row numbers last": lines(HEADER + ",", *(f"{row},{i}" for i, row in enumerate(ROWS))),
    "a chain for each row": FRAME.assign(chain=range(12)).to_csv(index=False),
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.rstrip(),
    "comments and gaps": lines('# a "note', "", HEADER, *ROWS[:3], "", "  # more", *ROWS[3:]),
    "spreadsheet": lines("My draws,,", ",,", HEADER + ",", *(r + "," for r in ROWS), ",,", ",,"),
    "trailing commas": lines(HEADER, *(row + "," for row in ROWS)),
    "spaces": lines(' mu, "b[1,2]"', *(" " + row.replace(",", " , ") for row in ROWS)),
    "quoted": FRAME.to_csv(index=False, quoting=1),
}


@pytest.mark.parametrize("form", NAMED)
def test_tables_as_people_save_them(form, tmp_path):
    draws = load(tmp_path, NAMED[form]).draws
    assert draws.names == NAMES
    assert np.array_equal(draws.values, [X])


@pytest.mark.parametrize(
    ("name", "content", "dialect"),
    [
        ("x.tsv", FRAME.to_csv(sep="\t"), {}),
        ("x.txt", lines(HEADER.replace("u,", "u "), *(r.replace(",", " \t ") for r in R_ROWS)), {}),
        ("x.csv", FRAME.to_csv(sep=";", decimal=","), {"delimiter": ";", "decimal": ","}),
        ("x.csv", PLAIN.encode("utf-16"), {"encoding": "utf-16"}),
        ("X.CSV.GZ", gzip.compress(PLAIN.encode()), {}),
        ("x.json", json.dumps(FRAME.to_dict("list")), {}),
        ("x.json", json.dumps(FRAME.to_dict("records")), {}),
        ("x.npy", npy(X.view([(name, float) for name in NAMES])[:, 0]), {}),
    ],
    ids=range(8),
)
def test_other_formats(name, content, dialect, tmp_path):
    draws = load(tmp_path, content, name, **dialect).draws
    assert draws.names == NAMES
    assert np.array_equal(draws.values, [X])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", savetxt(X, delimiter=",")),
        ("x.txt", savetxt(X, header="made on 3 May")),
        ("x.csv", pd.DataFrame(X).to_csv()),
        ("x.csv", pd.DataFrame(X).to_csv(index=False)),
        ("x.npy", npy(np.asfortranarray(X))),
        ("x.json", json.dumps(X.tolist())),
    ],
    ids=range(6),
)
def test_unnamed_columns(name, content, tmp_path):
    draws = load(tmp_path, content, name).draws
    assert draws.names is None
    assert np.array_equal(draws.values, [X])
    assert np.array_equal(load(tmp_path, content, name, ["1"]).draws.points, X[:, 1:])


def test_first_rows_that_could_mislead(tmp_path):
    assert load(tmp_path, "0,1\n3,1\n2,2\n").draws.points.tolist() == [[0, 1], [3, 1], [2, 2]]
    assert load(tmp_path, savetxt(X, header="a,b", delimiter=",")).draws.names == ("a", "b")
    assert load(tmp_path, "1\n0.5\n").draws.points.tolist() == [[1], [0.5]]
    assert load(tmp_path, '"","1","2"\n"1",0.5,3\n').draws.names == ("1", "2")
    assert load(tmp_path, "e,E,na\n1,2,3\n").draws.names == ("e", "E", "na")
    assert load(tmp_path, "z\nTRUE\nFALSE\n").draws.points.tolist() == [[1], [0]]


def test_chain_column_and_chosen_columns(tmp_path):
    frame = FRAME.assign(**{".chain": [1, 2] * 6, ".draw": range(12), "note": "x", "gq": np.nan})
    draws = load(tmp_path, frame.to_csv(), columns=["b", "0"]).draws
    assert draws.names == NAMES[::-1]
    assert np.array_equal(draws.values, [X[::2, ::-1], X[1::2, ::-1]])


def test_zipped_list_of_chains(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.json.zip", "w") as archive:
        chains = [FRAME[:6].to_dict("list"), FRAME[6:].to_dict("list")]
        archive.writestr("x.json", json.dumps(chains))
    assert np.array_equal(read_source(tmp_path / "x.json.zip").draws.values, [X[:6], X[6:]])


@pytest.mark.parametrize("adapt", [True, False])
@pytest.mark.parametrize(("warmup", "thin"), [(0, 1), (10, 1), (10, 3)])
def test_stan(warmup, thin, adapt, tmp_path):
    source = load(tmp_path, stan_text(["a", "z.1"], X, warmup=warmup, thin=thin, adapt=adapt))
    assert source.draws.names == ("a", "z.1")
    assert np.array_equal(source.draws.values, [X])
    assert source.runs[0].data == "data.json"
    assert ("warm-up" in source.describe()) == bool(warmup)


def test_stans_variational_mean_is_no_draw(tmp_path):
    text = stan_text(["a", "b"], X, adapt=False).replace("= sample", "= variational")
    assert np.array_equal(load(tmp_path, text).draws.points, X[1:])


def test_folder_matches_columns_and_ignores_logs(tmp_path):
    FRAME[:6].to_csv(tmp_path / "chain2.csv")
    FRAME[6:].iloc[:, ::-1].to_csv(tmp_path / "chain10.csv")
    for other in ("chain2-stdout.txt", "config.json", "._chain2.csv"):
        (tmp_path / other).write_text("no draws")
    assert np.array_equal(read_source(tmp_path).draws.values, [X[:6], X[6:]])
    FRAME[:1].to_csv(tmp_path / "chain11.csv")
    assert np.array_equal(read_source(tmp_path).draws.points, np.r_[X, X[:1]])
    FRAME[["mu"]].to_csv(tmp_path / "chain12.csv")
    with pytest.raises(PMCError, match=r"chain12\.csv has the columns mu, but"):
        read_source(tmp_path)


def with_row(row):
    return lines("# note", HEADER, *ROWS[:2], "", row, *ROWS[2:])


STAN = stan_text(["a", "b"], X, warmup=5)
BAD = [
    ("", "no draws"),
    (HEADER, "no draws"),
    (with_row("1,NA"), r"line 6: column 'b\[1,2\]' has 'NA', not a finite"),
    (with_row("inf,1"), "line 6: column 'mu' has 'inf'"),
    (with_row("#N/A,1"), "line 6: column 'mu' has '#N/A'"),
    (with_row("1.2.3,1"), "line 6: column 'mu' has '1.2.3'"),
    (with_row("1"), "line 6: 1 cells"),
    (with_row(","), "line 6: .* is empty"),
    (with_row("1,2,3"), "line 6: 3 cells"),
    (with_row('"1,2'), "line 6: a quotation mark"),
    (lines("nan,nan", *ROWS), "line 1: column 1 from the left has 'nan'"),
    (lines(HEADER, "oops,oops", *ROWS), "lines 1 and 2"),
    (PLAIN + PLAIN, "line 14: the header comes again"),
    (PLAIN.encode("utf-16"), "encoding="),
    (PLAIN.encode("utf-16-le"), "encoding="),
    (FRAME.assign(note="x").to_csv(), "'note' has 'x'.*columns="),
    (lines("a,a", *ROWS), "more than one column called 'a'"),
    (lines(",a", *ROWS), "has draws but no name"),
    (lines("lp__,energy__", *ROWS), "no column of draws"),
    (STAN[: STAN.index("# Adapt")], "only warm-up"),
    (STAN[: STAN.index("# \n") - 9], "stops mid-row"),
    (STAN + STAN, "several Stan files"),
    (STAN.replace("= sample", "= optimize"), "makes no draws"),
]
BAD_OTHERS = [
    ("x.npy", npy(np.array([{}], dtype=object)), "never loaded"),
    ("x.npy", npy(X)[:-8], "not a whole"),
    ("x.npy", npy(np.zeros((100, 3, 2))), r"\(chains, draws, p\)"),
    ("x.json", "[1,\n2,", "line 2: not valid JSON"),
    ("x.json", "[" * 100_000, "JSON"),
    ("x.json", '{"a": [1, null]}', "NaN in column 'a'"),
    ("x.json", '{"a": [1, 2], "a": [3, 4]}', "twice"),
    ("x.json", '[{"a": [1]}, {"b": [1]}]', "other names"),
    ("x.csv.gz", gzip.compress(PLAIN.encode())[:-20], "ended"),
    ("x.xlsx", "PK", "save the draws as CSV"),
]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("x.csv", *case) for case in BAD] + BAD_OTHERS,
    ids=range(len(BAD + BAD_OTHERS)),
)
def test_a_bad_file_is_named_with_the_cause(name, content, message, tmp_path):
    with pytest.raises(PMCError, match=message) as caught:
        load(tmp_path, content, name)
    assert name in str(caught.value)


def test_size_limit_counts_decompressed_text(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MAX_BYTES", 1000)
    for name, content in [("x.csv", b"1\n" * 600), ("x.csv.gz", gzip.compress(b"1\n" * 600))]:
        with pytest.raises(PMCError, match="over the limit"):
            load(tmp_path, content, name)


@given(
    arrays(float, (5, 3), elements=st.floats(allow_nan=False, allow_infinity=False)),
    st.sampled_from([".csv", ".tsv", ".txt", ".npy"]),
    st.permutations(["#σ", "=1+1", 'a "b", c']),
)
def test_written_points_read_back_exactly(points, suffix, names):
    with tempfile.TemporaryDirectory() as folder:
        write_points(path := Path(folder, "x" + suffix), points, names)
        draws = read_source(path).draws
        assert suffix == ".npy" or b"'=1+1" in path.read_bytes()
    assert np.array_equal(draws.points, points)
    assert draws.names == (None if suffix == ".npy" else tuple(names))
