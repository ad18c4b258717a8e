"""Frames and columns of pandas, polars and Arrow reach a block as their owner wrote them."""

import datetime
import decimal

import numpy as np
import pytest
from libraries import LIBRARIES, frame_of, series_of
from numpy.testing import assert_array_equal

import rapidhmm as hmm
from rapidhmm.data.arguments import read_forbidden, read_states, read_weights
from rapidhmm.data.reading import read_sequences

pd, pl, pa = map(pytest.importorskip, LIBRARIES)
each_library = pytest.mark.parametrize("library", LIBRARIES)
# Long columns of strings are read through their distinct values.
short_and_long = pytest.mark.parametrize("times", [1, 2000])


def cells(X, lengths=None):
    return read_sequences(X, lengths).values.T.tolist()


@each_library
def test_numbers_stay_numbers_under_their_labels(library):
    block = read_sequences(frame_of(library, a=[1, 2], b=[0.5, None], c=[True, False]), None)
    assert block.columns == ("a", "b", "c")
    assert block.values.dtype == np.float64
    assert_array_equal(block.values, [[1, 0.5, 1], [2, np.nan, 0]])
    assert cells(frame_of(library, a=[2**60 + 1], b=[3])) == [[2**60 + 1], [3]]


@each_library
@short_and_long
def test_strings_beside_numbers_are_intact(library, times):
    columns = {"word": ["1", None, "nan"], "count": [2**60 + 1, 4, 5], "size": [0.5, np.nan, 1]}
    found = cells(frame_of(library, **{name: values * times for name, values in columns.items()}))
    assert found == [columns["word"] * times, columns["count"] * times, [0.5, None, 1] * times]


@short_and_long
@pytest.mark.parametrize("labels", [["mid", "low", "top"], [30, 10, 20]])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_categories_keep_their_order_and_their_gaps(convert, ordered, labels, times):
    values = [labels[1], None, labels[0]] * times
    column = pd.Categorical(values, labels, ordered)
    block = read_sequences(convert(pd.DataFrame({"x": 1.5, "level": column, "word": "a"})), None)
    assert block.values[:, 1].tolist() == values
    assert block.categories == (None, tuple(labels), None)
    assert block.select((1, 0)).categories == (tuple(labels), None)


@short_and_long
def test_only_an_enum_of_polars_has_an_order(times):
    values = ["b", None, "a"] * times
    kinds = {"enum": pl.Enum(["c", "b", "a"]), "free": pl.Categorical}
    block = read_sequences(pl.DataFrame(dict.fromkeys(kinds, values), kinds), None)
    assert block.values.T.tolist() == [values, values]
    assert block.categories == (("c", "b", "a"), None)


def test_the_categories_of_a_list_of_frames_are_joined_by_label():
    first = pd.DataFrame({"x": 1, "level": pd.Categorical([7], [9, 7])})
    second = pd.DataFrame({"level": pd.Categorical([8], [8, 7]), "x": 2})
    block = read_sequences([first, second], None)
    assert block.values.tolist() == [[1, 7], [2, 8]]
    assert block.categories == (None, (9, 7, 8))


@pytest.mark.parametrize(
    "wrap",
    [
        pd.Index,
        pd.array,
        pd.Categorical,
        pd.CategoricalIndex,
        pl.Series,
        pa.array,
        lambda x: pd.Series(x).values,
        lambda x: pd.Series(x, dtype=object),
        lambda x: pd.Series(x).convert_dtypes(dtype_backend="pyarrow"),
        lambda x: pa.chunked_array([x[:1], x[1:]]).dictionary_encode(),
        lambda x: pa.record_batch({"x": x}),
        lambda x: pytest.importorskip("narwhals").from_native(pl.DataFrame({"x": x})),
    ],
)
def test_every_container_of_a_column_is_read(wrap):
    assert cells(wrap(["up", None, "down"])) == [["up", None, "down"]]
    assert_array_equal(read_sequences(wrap([3, None, 4]), None).rows[:, 0], [3, np.nan, 4])


@each_library
@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        ([True, None], [1, np.nan]),
        ([None, None], [np.nan, np.nan]),
        ([decimal.Decimal("1.5"), None], [1.5, np.nan]),
    ],
)
def test_rarer_types_are_numbers_too(library, values, numbers):
    for X in series_of(library, values), frame_of(library, a=values, b=[1.0, 2.0]):
        assert_array_equal(read_sequences(X, None).rows[:, 0], numbers)


def test_the_missing_value_of_pandas_is_missing_outside_a_frame_too():
    for X in [1, pd.NA], pd.DataFrame({"a": pd.array([1, None]), "b": 2}).to_numpy():
        assert_array_equal(read_sequences(X, None).rows[:, 0], [1, np.nan])


@each_library
@pytest.mark.parametrize("day", [datetime.datetime(2024, 1, 1), datetime.timedelta(1)])
def test_a_column_of_times_is_named(library, day):
    X = frame_of(library, x=[1.0], day=[day])
    with pytest.raises(ValueError, match="X's column 'day' holds dates or times"):
        read_sequences(X, None)
    with pytest.raises(ValueError, match=r"X\[1\]'s column 'day' holds dates or times"):
        read_sequences([frame_of(library, x=[1.0], day=[2.0]), X], None)


def test_an_index_that_pandas_saved_is_not_data():
    table = pa.table(pd.DataFrame({"x": [1.5, 2.5, 0]}, index=[7, 3, 4]))
    assert table.num_columns == 2
    assert cells(table) == cells(pl.from_arrow(table)) == [[1.5, 2.5, 0]]


def test_two_columns_may_share_a_label():
    assert cells(pd.DataFrame([[1, "x"]], columns=["a", "a"])) == [[1], ["x"]]
    assert cells(pa.table([[1], ["x"]], names=["a", "a"])) == [[1], ["x"]]


@pytest.mark.parametrize(
    ("X", "lengths", "message"),
    [
        (pl.LazyFrame({"a": [1]}), None, r"X\.collect\(\)"),
        (pl.DataFrame({"a": [1]}).group_by("a"), None, "column of ids as lengths"),
        (pl.DataFrame({"a": [{"b": 1}]}), None, "column 'a' holds records"),
        (pd.DataFrame({"a": [1], "z": [1j]}), None, "column 'z' must hold real numbers"),
        (pd.DataFrame({"a": []}), None, "X is empty"),
        (pa.table({}), None, "X is empty"),
        (pl.DataFrame({"id": [1]}), "id", "X is empty"),
        (pl.DataFrame({"id": [1], "a": [1]}).clear(), "id", "X is empty"),
        (pd.DataFrame({"a": [1]}), "id", r"lengths is 'id', .* columns, \['a'\]"),
        (np.ones(3), pd.Series([1, 2, 2]).value_counts(), "sorted by size"),
        (np.ones(3), "id", "lengths is the name 'id', but X is not a frame"),
        (pd.DataFrame({"id": [1, None], "a": 1}).groupby("id"), None, r"X\[1\] is in none"),
        (pd.DataFrame({"id": [1], "a": 1}).groupby("id"), [1], "lengths must be None"),
    ],
)
def test_what_cannot_be_read_is_named(X, lengths, message):
    with pytest.raises(ValueError, match=message):
        read_sequences(X, lengths)


IDS = {
    "strings": ["c", "a", "b"],
    "small": [2, 0, 1],
    "large": [2**62, -(2**62), 7],
    "floats": [0.5, -1.0, 3.0],
    "dates": [datetime.date(2024, 1, day) for day in (3, 1, 2)],
}


@each_library
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
@pytest.mark.parametrize("members", [[0, 0, 1, 2, 2, 2], [0, 1, 0, 2, 2, 1, 2]])
def test_a_long_table_is_gathered_by_first_appearance(library, ids, members):
    rows = np.arange(len(members))
    block = read_sequences(frame_of(library, x=rows, id=[ids[m] for m in members], y=-rows), "id")
    expected = [row for sequence in range(3) for row in rows if members[row] == sequence]
    assert block.columns == ("x", "y")
    assert block.values[:, 0].tolist() == expected == block.in_step_order(rows).tolist()
    assert block.lengths.tolist() == [members.count(m) for m in range(3)]
    assert_array_equal(block.in_row_order(block.values), np.c_[rows, -rows])


@each_library
@pytest.mark.parametrize("ids", [["a", None], [1, None], [1.0, np.nan], [IDS["dates"][0], None]])
def test_a_row_without_an_id_is_refused(library, ids):
    with pytest.raises(ValueError, match=r"X\[1\] has no 'id'"):
        read_sequences(frame_of(library, id=ids, x=[1, 2]), "id")


@each_library
def test_several_columns_may_make_an_id(library):
    X = frame_of(library, site=["a", "b", "a", "a"], person=[1, 1, 2, 1], x=[0, 1, 2, 3])
    block = read_sequences(X, ["site", "person"])
    assert block.values[:, 0].tolist() == [0, 3, 1, 2]
    assert block.ids.tolist() == [("a", 1), ("b", 1), ("a", 2)]


@pytest.fixture
def long():
    return pd.DataFrame({"id": list("bab"), "t": [0, 0, 1], "x": [1, 2, 3]}, index=[7, 8, 9])


def test_a_level_of_the_index_can_be_the_id_and_must_be_named(long):
    panel = long.set_index(["id", "t"])
    assert cells(panel, "id") == cells(panel["x"], "id") == [[1, 3, 2]]
    assert cells(panel, [3]) == [[1, 2, 3]]
    with pytest.raises(ValueError, match=r"lengths='id'.*lengths=\[len\(X\)\]"):
        read_sequences(panel, None)
    with pytest.raises(ValueError, match="forecast takes one sequence"):
        read_sequences(panel, None, method="forecast")
    assert len(read_sequences(panel.loc[["b"]], None, method="forecast")) == 2


def test_a_groupby_keeps_its_own_order_of_groups_and_leaves_out_its_keys(long):
    assert cells(long.groupby("id")) == [[0, 0, 1], [2, 1, 3]]
    assert cells(long.groupby("id", sort=False)["x"]) == [[1, 3, 2]]
    assert read_sequences(long.groupby("id")[["x"]], None).ids.tolist() == ["a", "b"]


def test_a_place_is_the_users_row_in_every_part_and_copy(long):
    block = read_sequences(long, "id")
    place = "X[2, 1] (sequence 0 with the id 'b', step 1, column 'x')"
    assert block.place(1, 1) == block.select((1,)).place(1) == place
    assert block.take(np.array([1]), np.array([1]), np.array([0])).place(0, 1) == place
    assert list(block.split(2))[1].place(0).startswith("X[1, 0] (sequence 1 with the id 'a'")


def test_arguments_for_rows_follow_their_rows(long):
    block = read_sequences(long, "id")
    assert read_states(pd.Series([0, 1, None], long.index), block, 2).tolist() == [0, -1, 1]
    assert read_states([[0, 1], [-1]], block, 2).tolist() == [0, 1, -1]
    assert read_states(pl.Series(["up", None, "no"]), block, 2, ["no", "up"]).tolist() == [1, 0, -1]
    for labels in ["up", "no"], [1, 0]:
        mask = pd.DataFrame([[1, 0], [0, 1], [0, 0]], long.index, labels)
        assert read_forbidden(mask, block, 2, ["no", "up"]).tolist() == [[0, 1], [0, 0], [1, 0]]
    with pytest.raises(ValueError, match=r"states\[1\] is 5"):
        read_states([0, 5, 0], block, 2)
    with pytest.raises(ValueError, match=r"states\.loc\[X\.index\]"):
        read_states(long["t"][::-1], block, 2)


def test_weights_are_matched_to_ids(long):
    block = read_sequences(long, "id")
    for weights in long.groupby("id")["x"].sum(), {"a": 2, "b": 4}, [4, 2], pd.Series([4, 2]):
        assert read_weights(weights, block).tolist() == [4, 2]
    with pytest.raises(ValueError, match="no entry for the id 'b'"):
        read_weights(pd.Series({"a": 2, "c": 4}), block)


@pytest.mark.parametrize("dates", [pd.date_range, pd.period_range])
def test_rows_with_the_latest_date_first_are_refused(dates):
    model = hmm.PoissonHMM.from_params(startprob=[1], transmat=[[1]], lambdas=[2])
    frame = pd.DataFrame({0: range(6)}, index=dates("2020-01-01", periods=6, freq="D"))
    backwards, panel = frame[::-1], pd.concat([frame.assign(id=1), frame.assign(id=2)])
    for arguments in [backwards], [backwards[0]], [[backwards, backwards]], [panel[::-1], "id"]:
        with pytest.raises(ValueError, match=r"latest date.*sort_index"):
            model.score(*arguments)
    expected = model.score(np.arange(6))
    assert model.score(backwards.reset_index(drop=True)) == pytest.approx(expected)
    assert model.score(backwards, [1] * 6) == pytest.approx(expected)
    assert model.score(panel, "id") == pytest.approx(2 * expected)


@pytest.mark.parametrize("kind", ["stamps", "dates", "text"])
def test_dates_out_of_order_are_refused_in_any_level_of_the_index(kind):
    stamps = pd.date_range("2020-01-01", periods=20)
    days = {"stamps": stamps, "dates": stamps.date, "text": stamps.astype(str)}[kind]
    index = pd.MultiIndex.from_product([["b", "a"], days], names=["id", "day"])
    panel = pd.DataFrame({"x": range(40)}, index)
    for X, lengths in (panel, "id"), (panel.reset_index("id"), "id"), (panel.loc["a"], None):
        with pytest.raises(ValueError, match="latest date"):
            read_sequences(X[::-1], lengths)
        shuffled = X.sample(frac=1, random_state=0)
        with pytest.raises(ValueError, match=rf"goes back in time at \d+ of its {len(X)} rows"):
            read_sequences(shuffled, lengths)
        assert cells(X, lengths) == [X["x"].tolist()]
        assert cells(shuffled.sort_index(), lengths)[0][:20] in ([*range(20)], [*range(20, 40)])


def test_a_clock_may_be_put_back():
    stamps = pd.date_range("2020-10-25", periods=20, freq="15min", tz="Europe/Berlin")
    frame = pd.DataFrame({"x": range(20)}, stamps.tz_localize(None))
    assert not frame.index.is_monotonic_increasing
    assert cells(frame) == [[*range(20)]]


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_the_row_numbers_of_a_csv_file_are_not_fitted(library, tmp_path):
    frame = pd.DataFrame({"id": [1, 2] * 10, "x": np.arange(20) % 7})
    frame.to_csv(tmp_path / "a.csv")
    for lengths in None, "id":
        with pytest.raises(ValueError, match="holds the row numbers that were saved"):
            hmm.PoissonHMM(1).fit(library.read_csv(tmp_path / "a.csv"), lengths)
    frame.set_index("x").rename_axis(None).to_csv(tmp_path / "b.csv")  # data with no heading
    model = hmm.PoissonHMM(1).fit(library.read_csv(tmp_path / "b.csv"), "id")
    assert model.lambdas_.item() == pytest.approx(frame["x"].mean())
