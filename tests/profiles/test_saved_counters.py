import contextlib
import csv
import io
import re
import sqlite3
from pathlib import Path

import pytest

from lowtune import InputError
from lowtune.profiles.counters.saved import MAX_MEBIBYTES, read_counters
from lowtune.profiles.counters.table import rows
from lowtune.profiles.records import Counters

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "samples"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the vendors' sample files are not in this checkout")

DETAILS = """\
the program's own output
==PROF== Disconnected from process 7
"ID","Process ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value","Rule Name"
"0","7","add(float *, int)","Speed Of Light","Duration","msecond","1.5",
"0","7","add(float *, int)","Memory","Memory Throughput","Gbyte/s","376.12",
"0","7","add(float *, int)","Memory","L2 Hit Rate","%","25",
"0","7","add(float *, int)","Launch","Function Cache Configuration","","CachePreferNone",
"0","7","add(float *, int)","Memory","","","","SharedMemoryConflicts"
    A sentence between the rows.
"1","7","add(float *, int)","Metrics","dram__bytes_read.sum","Mbyte","1,033.56",
"1","7","add(float *, int)","Metrics","dram__bytes_write.sum","","n/a",
"1","7","add(float *, int)","Occupancy","Occupancy (sm__warps_active.avg.pct_of_peak_sustained_active)","%","50",
"""
TRACE = """\
"Kind","Agent_Id","Dispatch_Id","Kernel_Name","Start_Timestamp","End_Timestamp","Grid_Size_Z"
"KERNEL_DISPATCH","Agent 1",2,"late",9000,9500,1
"KERNEL_DISPATCH","Agent 1",1,"add(float*, int)",1000,4000,1
"""


def raw(**metrics):
    """Each metric has a unit and a value. `_dot_` stands for a full stop."""
    table = [
        ["ID", "Process ID", "Kernel Name", *(name.replace("_dot_", ".") for name in metrics)],
        ["", "", "", *(unit for unit, _ in metrics.values())],
        ["0", "7", "copy", *(value for _, value in metrics.values())],
    ]
    return "==PROF== Connected\n" + "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in table)


def timed(nanoseconds, hits="51", **more):
    return raw(gpu__time_duration_dot_sum=("ns", nanoseconds), lts__t_sector_hit_rate_dot_pct=("%", hits), **more)


def resaved(text, separator=",", marks=",.", change=lambda rows: rows):
    """As a spreadsheet saves it: each line is a padded row. `marks` are for thousands and for decimals."""
    table = change([*csv.reader(text.splitlines())])
    local, width, saved = str.maketrans(dict(zip(",.", marks, strict=True))), max(map(len, table)), io.StringIO()
    for row in table:
        cells = [cell.translate(local) if re.fullmatch(r"[\d.,]+", cell) else cell for cell in row]
        csv.writer(saved, delimiter=separator).writerow(cells + [""] * (width - len(row)))
    return saved.getvalue()


def amd(agent=1, **values):
    lines = [f'1,{agent},"add(float*, int)","{name}",{value}\n' for name, value in values.items()]
    return '"Dispatch_Id","Agent_Id","Kernel_Name","Counter_Name","Counter_Value"\n' + "".join(lines)


RAW = raw(dram__bytes_read_dot_sum=("Kbyte", "1,234.5"), gpu__time_duration_dot_sum=("usecond", "20.5"))
READS = amd(TCC_EA0_RDREQ_sum=10, TCC_EA0_RDREQ_32B_sum=1, TCC_BUBBLE_sum="7.0e+00")


@pytest.fixture
def read(tmp_path):
    def from_texts(*texts):
        paths = [tmp_path / f"{place}.csv" for place in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_counters(paths)

    return from_texts


def database(path, *statements):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(";".join(statements))
    return path


ROCPD = (
    "CREATE TABLE launches (dispatch_id, name, start, end)",
    "INSERT INTO launches VALUES (1, 'copy.kd', 1000, 3000), (2, 'fill', 4000, 4500)",
    "CREATE TABLE events (dispatch_id, counter_name, value)",
    "INSERT INTO events VALUES (1, 'FETCH_SIZE', 1.0), (1, 'FETCH_SIZE', 2.0), (1, 'LdsBankConflict', NULL)",
    "CREATE VIEW kernels AS SELECT * FROM launches",
    "CREATE VIEW counters_collection AS SELECT dispatch_id, name AS kernel_name, counter_name, SUM(value) AS value, "
    "start, end FROM events JOIN launches USING (dispatch_id) GROUP BY dispatch_id, counter_name",
)


def test_the_raw_page_is_scaled_and_what_it_lacks_is_none(read):
    assert read(RAW) == [Counters(kernel="copy", dispatch=0, profiler="ncu", time_us=20.5, bytes_read=1_234_500)]


def test_the_details_page_is_read_by_label_and_by_name(read):
    first, second = read(DETAILS)
    assert (first.time_us, first.l2_hit_rate, first.other) == (1500, 0.25, {"Memory Throughput (Gbyte/s)": 376.12})
    assert (second.bytes_read, second.bytes_written, second.occupancy) == (1_033_560_000, None, 0.5)


@pytest.mark.parametrize(("stored", "written"), [(6400, 6400), (64_000, 9000), (3200, 4000)])
def test_stores_that_the_cache_may_still_hold_count_as_written(read, stored, written):
    text = raw(
        device__attribute_l2_cache_size=("", "5,000"),
        dram__bytes_write_dot_sum=("byte", "4,000"),
        lts__t_sectors_srcunit_tex_op_write_dot_sum=("sector", stored // 32),
    )
    assert read(text)[0].bytes_written == written


def test_stalls_are_grouped_by_cause_and_conflicts_set_against_needed_passes(read):
    cycles = {"barrier": 4, "long_scoreboard": 8, "lg_throttle": 2, "wait": 0.1}
    stalls = {
        f"smsp__average_warps_issue_stalled_{k}_per_issue_active_dot_ratio": ("inst", v) for k, v in cycles.items()
    }
    text = raw(
        smsp__average_warp_latency_per_inst_issued_dot_ratio=("cycle", 20),
        l1tex__data_bank_conflicts_pipe_lsu_mem_shared_dot_sum=("", 30),
        l1tex__data_pipe_lsu_wavefronts_mem_shared_dot_sum=("", 40),
        **stalls,
    )
    shown = rows(read(text)[0])
    assert shown["main stalls"] == "global memory 50%, barriers 20%"
    assert (shown["bank conflicts"], shown["bytes read"]) == ("30 (3.00 per access)", "-")


def test_amds_built_in_counters_are_understood_and_others_kept(read):
    text = amd(FETCH_SIZE=2, WRITE_SIZE=1.5, MfmaUtil=40, OccupancyPercent=10, LdsBankConflict="-nan", SQ_WAVES=64)
    (found,) = read(text)
    assert (found.bytes_read, found.bytes_written, found.matrix_use, found.occupancy) == (2048, 1536, 0.4, 0.1)
    assert (found.time_us, found.bank_conflict_rate, found.other) == (None, None, {"SQ_WAVES": 64})


def test_a_sum_that_lacks_a_term_is_not_known(read):
    (found,) = read(amd(TCC_EA0_RDREQ_sum=10, TCC_EA0_RDREQ_32B_sum=1))
    assert found.bytes_read is None
    assert len(found.other) == 2


def test_passes_merge_and_other_runs_and_gpus_stay_apart(read):
    merged, late = read(READS, amd(TCC_HIT_sum=1, TCC_MISS_sum=3), TRACE, TRACE, READS)
    assert (merged.bytes_read, merged.l2_hit_rate, merged.time_us) == (32 + 7 * 128 + 2 * 64, 0.25, 3)
    assert (late.kernel, late.bytes_read) == ("late", None)
    assert [each.bytes_read for each in read(amd(FETCH_SIZE=1), amd(FETCH_SIZE=2))] == [1024, 2048]
    assert len(read(amd(FETCH_SIZE=1), amd(agent=2, WRITE_SIZE=2))) == 2


def test_a_trace_without_numbers_keeps_each_launch(read):
    found = read("Kernel_Name,Start_Timestamp,End_Timestamp\ncopy.kd,0,1000\ncopy.kd,2000,4000\n")
    assert [(each.kernel, each.dispatch, each.time_us) for each in found] == [("copy", None, 1), ("copy", None, 2)]


def test_an_export_with_a_column_for_each_counter(read):
    (found,) = read('Dispatch_ID,Kernel_Name,GPU_ID,TCC_HIT_sum,TCC_MISS_sum,SQ_WAVES\n0,"copy",2,3,1,\n')
    assert (found.profiler, found.l2_hit_rate, found.other) == ("rocprofiler-compute", 0.75, {})


def test_a_folder_gives_its_passes_and_passes_over_other_tables(tmp_path):
    files = {"pmc_1/7_counter_collection.csv": READS, "pmc_2/8_kernel_trace.csv": TRACE, "7_agent_info.csv": "Id\n1\n"}
    files |= {"pmc_1/._7_counter_collection.csv": "\0\5\26\7", ".ipynb_checkpoints/8_kernel_trace.csv": "Kind"}
    with pytest.raises(InputError, match="holds no profiler's output"):
        read_counters([tmp_path])
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [(each.bytes_read, each.time_us) for each in read_counters([tmp_path])] == [(1056, 3), (None, 0.5)]
    (tmp_path / "pmc_1/7_counter_collection.csv").write_text(READS[:12])
    with pytest.raises(InputError, match="7_counter_collection"):
        read_counters([tmp_path])


def test_a_database_is_read_and_left_as_it_was(tmp_path):
    path = database(tmp_path / "what? #1.db", *ROCPD)
    before = path.read_bytes()
    copy, fill = read_counters([path])
    assert (copy.kernel, copy.bytes_read, copy.time_us, fill.time_us) == ("copy", 3072, 2, 0.5)
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], before)


def test_a_foreign_or_cut_database_is_refused(tmp_path, read):
    with pytest.raises(InputError, match="without rocpd's views"):
        read_counters([database(tmp_path / "a.db", "CREATE TABLE people (name)")])
    with pytest.raises(InputError, match="has no column name"):
        read_counters([database(tmp_path / "b.db", "CREATE TABLE kernels (version)")])
    with pytest.raises(InputError, match="cut short"):
        read(database(tmp_path / "c.db", *ROCPD).read_bytes()[:5000])


@pytest.mark.parametrize("text", [RAW, DETAILS, READS, TRACE])
def test_a_byte_order_mark_and_windows_line_ends_change_nothing(read, text):
    assert read("\ufeff" + text.replace("\n", "\r\n")) == read(text)


@pytest.mark.parametrize("text", [RAW, DETAILS, TRACE, amd(FETCH_SIZE=2.125, MfmaUtil=40.5)], ids=range(4))
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("marks", [",.", ".,", "\xa0,", "'."])
def test_separators_and_number_formats_change_nothing(read, text, separator, marks):
    assert read(resaved(text, separator, marks)) == read(text)


CHANGES = {
    "empty rows": lambda rows: [each for row in rows for each in (row, [])],
    "an index column": lambda rows: [[str(place), *row] for place, row in enumerate(rows)],
    "reversed columns": lambda rows: [row[::-1] for row in rows],
    "capitals": lambda rows: [[f" {name.upper()} " for name in rows[0]], *rows[1:]],
}


@pytest.mark.parametrize("text", [RAW.partition("\n")[2], TRACE, READS], ids=range(3))
@pytest.mark.parametrize("change", CHANGES)
def test_a_spreadsheets_changes_change_nothing(read, text, change):
    assert read(resaved(text, change=CHANGES[change])) == read(text)


@pytest.mark.parametrize(
    "text",
    [
        timed("20,768"),
        timed("20.768", hits="51,39"),
        timed("20.768", CC=("", "9,0")),
        timed("20.768", device__attribute_clock_rate=("", "1.980.000"), CC=("", "9.0")),
        timed("20\u202f768"),
    ],
    ids=range(5),
)
def test_the_files_other_numbers_settle_an_ambiguous_one(read, text):
    assert read(text)[0].time_us == 20.768


@pytest.mark.parametrize("text", [RAW, DETAILS], ids=["raw", "details"])
@pytest.mark.parametrize("output", [b"done in 3.2 s\n", b"12 \xb5s\n", b'said "hi\n', b"1,2,0.5,7,8,9,1,2\n", b"50%"])
def test_the_programs_output_around_the_table_changes_nothing(read, text, output):
    table = text[text.index('"ID"') :].encode()
    assert read(output + table + output) == read(text)


@pytest.mark.parametrize("text", [RAW, resaved(timed("20768", hits="5139")), amd(FETCH_SIZE=1234, WRITE_SIZE=5678)])
def test_no_cut_gives_a_wrong_figure(read, text):
    (whole,) = read(text)
    for length in range(len(text)):
        with contextlib.suppress(InputError):
            (found,) = read(text[:length])
            assert found.model_dump(exclude_none=True).items() <= whole.model_dump().items()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        (b"NVR\0\xff\xfe", "not UTF-8"),
        ("name,age\nAda,36\n", "no profiler's header"),
        ("Kernel_Name,Calls\ncopy,3\n", "neither counters nor times"),
        (amd(), "holds no dispatch"),
        (RAW[: RAW.index('"0"')], "holds no dispatch"),
        (RAW[:-4], "line 4: unexpected end of data"),
        (RAW[:-8], "line 4: it has 4 of the header's 5 columns"),
        (RAW[:-7], "ends in a comma"),
        (DETAILS[: DETAILS.rindex(',"%"')], "cut short"),
        (TRACE[:-5], "cut short"),
        (amd(SQ_WAVES=16384)[:-2], "may lack digits"),
        (TRACE.replace("4000", "40"), "ends before it starts"),
        (amd(SQ_WAVES="many"), "line 2: SQ_WAVES is 'many', which is not a number"),
        (amd(FETCH_SIZE="1e999"), "not a number"),
        (RAW.replace("20.5", "20,5"), "'20,5', but '1,234.5' has a decimal point"),
        (RAW.encode("utf-16"), "not UTF-8"),
        (RAW.replace("copy", "c\xf6py").encode("latin-1"), "not UTF-8"),
        (RAW.replace("usecond", ""), "unknown unit"),
        (RAW.replace("__", " "), "names no metric"),
        (RAW + RAW, "the header comes again"),
        (RAW.replace('"0"', 'step 3"0"'), "line 4: ID is"),
        (amd(FETCH_SIZE="2,5"), "decimal comma"),
        (DETAILS.replace('"1.5",', "1,5"), "decimal comma"),
        (amd(OccupancyPercent='"62,547"'), "62547 with a thousands separator, or 62.547 with a decimal comma"),
        (amd(SQ_WAVES="16.384"), "number format is ambiguous"),
        (amd(FETCH_SIZE="16.384").replace(",", ";"), "number format is ambiguous"),
        (amd(FETCH_SIZE="16.384.000.000"), "decimal point may have been lost"),
        (TRACE.replace("9000", "9.00E+03"), "may have lost digits"),
        (timed("20.768"), "number format is ambiguous"),
        (timed("20.768", hits="51.39"), "number format is ambiguous"),
        (timed("20,768", hits="51,39"), "number format is ambiguous"),
        (timed("20", device__attribute_a=("", "1,980,000"), device__attribute_b=("", "5,12")), "format is mixed"),
        (RAW.replace("Kbyte", "parsec"), "unknown unit"),
        (RAW.replace('"","","","Kbyte","usecond"\n', ""), "row of units"),
        ("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ERR_NVGPUCTRPERM"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"0\.csv: .*{cause}"):
        read(text)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_counters([path := tmp_path / "huge.csv"])
    with path.open("wb") as file:
        file.truncate(MAX_MEBIBYTES * 2**20 + 1)
    with pytest.raises(InputError, match=f"limit of {MAX_MEBIBYTES} MiB"):
        read_counters([path])


@needs_samples
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("ncu/h100_transpose_raw", 1),
        ("rocprof/2024-10_counter_collection", 7),
        ("rocprof/2024-10_kernel_trace", 7),
        ("rocprof/mi300x_vcopy_pmc_perf", 3),
        ("rocprof/rocm6.2_counter_collection", 1),
        ("rocprof/rocm7_counter_collection", 4),
        ("rocprof/rocm7_kernel_trace", 9),
    ],
)
def test_the_vendors_own_files_load(name, count):
    found = read_counters([SAMPLES / f"{name}.csv"])
    assert len(found) == count
    assert all(each.time_us or each.other for each in found)


@needs_samples
def test_real_counters_give_the_known_figures():
    copy = read_counters([SAMPLES / "rocprof/mi300x_vcopy_pmc_perf.csv"])[1]
    assert (copy.dispatch, copy.bytes_read, copy.bytes_written) == (2, 8_399_360, 8_388_608)
    assert copy.l2_hit_rate == pytest.approx(0.343, abs=1e-3)
    (transpose,) = read_counters([SAMPLES / "ncu/h100_transpose_raw.csv"])
    assert (transpose.bytes_read, transpose.bytes_written, transpose.bank_conflicts) == (33_560_576, 13_033_472, 5411)
    assert (transpose.matrix_use, transpose.other) == (None, {})


@pytest.mark.parametrize(
    ("first", "second", "runs"),
    [
        ({"l1tex__t_bytes.sum": ("Kbyte", 900)}, {"l1tex__t_bytes.sum": ("Mbyte", 1.1)}, 2),
        ({f"sm__{n}": ("", n or "n/a") for n in range(20)}, {f"sm__{n}": ("", n + 1) for n in range(20)}, 2),
        ({"sm__one": ("", 1)}, {"sm__other": ("", 1)}, 1),
    ],
    ids=["another unit", "a value that was missing", "passes that share the time"],
)
def test_two_runs_of_ncu_stay_apart(tmp_path, first, second, runs):
    for time, metrics in enumerate((first, second), 1):
        columns = {"ID": ("", 0), "Process ID": ("", 7), "Kernel Name": ("", "k")}
        columns |= {"gpu__time_duration.sum": ("us", time), **metrics}
        rows = [columns, *zip(*columns.values(), strict=True)]
        (tmp_path / f"{time}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    assert [each.time_us for each in read_counters([tmp_path])] == [1, 2][:runs]


@needs_samples
def test_the_samples_as_people_bring_them():
    def from_file(name):
        return read_counters([SAMPLES.parent / f"resaved/{name}.csv"])

    for name in ("ncu_output_after", "ncu_output_latin1", "ncu_semicolons"):
        assert from_file(name) == read_counters([SAMPLES / "ncu/h100_transpose_raw.csv"])
    assert [(each.time_us, each.bank_conflicts) for each in from_file("ncu_german_numbers")] == [(20.768, 5411)]
    with pytest.raises(InputError, match="decimal comma"):
        from_file("rocprof_decimal_comma")
