"""Measures `jobkeep extract` against pdfinfo and pdftotext: speed, memory, and the words that it finds.

    python benchmarks/extract.py [--quick] [FOLDER]

FOLDER holds real PDFs, which are measured beside the generated ones. Those are plain text in a standard
font, on which poppler is at its fastest. Only jobkeep's time includes building a search index.
"""

import argparse
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
from psycopg.types.json import Jsonb

from jobkeep import extract
from jobkeep._embedded import temporary_cluster

# In place of this folder, where `extract` would be this file.
sys.path[0] = str(Path(__file__).resolve().parents[1] / "tests")
from extract import samples  # noqa: E402

CORES = len(psutil.Process().cpu_affinity()) if sys.platform == "linux" else os.cpu_count()
SPEED_TARGET = 2.0
WORDS_TARGET = 0.98
MEMORY_TARGET = 1.25


def write_pdfs(folder, files, pages):
    """Pages of 45 lines, with words drawn as unevenly as those of a real language."""
    folder.mkdir()
    chance = random.Random(pages)
    vocabulary = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(20_000)]
    stream = chance.choices(vocabulary, [1 / rank for rank in range(1, 20_001)], k=240_000)
    lines = [" ".join(stream[start : start + 12]) for start in range(0, len(stream), 12)]
    for number in range(files):
        texts = ("\n".join(chance.sample(lines, 45)) for _ in range(pages))
        (folder / f"{number}.pdf").write_bytes(samples.pdf(*texts, info={"Title": b"Report %d" % number}))
    return folder


def copy_pdfs(folder, originals, copies):
    folder.mkdir()
    for copy in range(copies):
        for number, original in enumerate(originals):
            shutil.copyfile(original, folder / f"{copy}-{number}.pdf")
    return folder


def poppler(*command):
    return (
        subprocess.run(command, capture_output=True, check=False)
        .stdout.decode(errors="ignore")
        .replace("\0", "")
    )


def run_poppler(url, folder):
    """Pages a second of pdfinfo, pdftotext and an insert for each file, on all cores, with no index."""
    local, connections = threading.local(), []

    def store(path):
        if not hasattr(local, "connection"):
            local.connection = psycopg.connect(url, autocommit=True)
            connections.append(local.connection)
        info = dict(line.partition(":")[::2] for line in poppler("pdfinfo", path).splitlines())
        pages = poppler("pdftotext", path, "-").split("\f")[:-1]
        local.connection.execute("insert into poppler values (%s, %s, %b)", (str(path), Jsonb(info), pages))
        return len(pages)

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("create table if not exists poppler (source text, metadata jsonb, pages text[])")
    started = time.perf_counter()
    with ThreadPoolExecutor(CORES) as threads:
        pages = sum(threads.map(store, folder.iterdir()))
    seconds = time.perf_counter() - started
    for connection in connections:
        connection.close()
    return pages / seconds


def run_jobkeep(url, folder):
    """Pages a second of the whole command, from its start to its exit, and its peak memory in MB."""
    command = [
        sys.executable,
        "-m",
        "jobkeep",
        "extract",
        folder,
        "--database-url",
        url,
        "--schema",
        folder.name,
    ]
    started, peaks = time.perf_counter(), [0]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    watcher = threading.Thread(target=watch_memory, args=(process, peaks))
    watcher.start()
    status = process.wait()
    seconds = time.perf_counter() - started
    watcher.join()
    if status:
        sys.exit(f"jobkeep extract ended with status {status}")
    with psycopg.connect(url) as connection:
        [(pages,)] = connection.execute(f"select count(*) from {folder.name}.pages")
    return pages / seconds, max(peaks) / 2**20


def watch_memory(process, peaks):
    while process.is_running():
        with suppress(psutil.Error):
            peaks.append(
                sum(member.memory_info().rss for member in [process, *process.children(recursive=True)])
            )
        time.sleep(0.2)


def words(text):
    return Counter(re.findall(r"\w+", unicodedata.normalize("NFKC", text)))


def word_shares(paths):
    """For each PDF with a text layer, the share of pdftotext's words that jobkeep finds too."""
    shares = {}
    for path in paths:
        if expected := words(poppler("pdftotext", path, "-")):
            try:
                found = words("\n".join(page.text for page, _ in extract.pages(path)(None)))
            except extract.Unreadable:
                found = Counter()
            shares[path] = (found & expected).total() / expected.total()
    return shares


def row(measure, ours, theirs, result, target, met):
    print(f"| {measure} | {ours} | {theirs} | {result} | {target} | {'yes' if met else 'NO'} |", flush=True)


def compare_speed(url, label, folder, theirs=None):
    """Prints a row, and returns jobkeep's peak memory."""
    theirs = theirs or run_poppler(url, folder)
    ours, memory = run_jobkeep(url, folder)
    ratio = ours / theirs
    row(f"{label}, pages/s", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ratio:.2f}x", "2x", ratio >= SPEED_TARGET)
    return memory


def compare_memory(label, small, large):
    growth = large / small
    row(
        f"peak MB, {label}",
        f"{small:.0f}, {large:.0f}",
        "",
        f"{growth:.2f}x",
        "flat",
        growth <= MEMORY_TARGET,
    )


def measure(url, scratch, real_folder, scale):
    print("| measure | jobkeep | poppler | result | target | met |\n|---|--:|--:|--:|--:|---|")
    files, pages = 10_000 // scale, 5_000 // scale
    small = write_pdfs(scratch / "small", files // 10, 1)
    # poppler has no start-up to spread over more files, so one rate serves for both sizes.
    small_rate = run_poppler(url, small)
    few = compare_speed(url, f"{files // 10:,} files of 1 page", small, small_rate)
    many = compare_speed(
        url, f"{files:,} files of 1 page", write_pdfs(scratch / "many", files, 1), small_rate
    )
    compare_speed(url, f"{600 // scale} files of 10 pages", write_pdfs(scratch / "medium", 600 // scale, 10))
    long = compare_speed(url, f"2 files of {pages:,} pages", write_pdfs(scratch / "long", 2, pages))

    shares = word_shares(
        sorted(real_folder.rglob("*.[pP][dD][fF]")) if real_folder else sorted(small.iterdir())[:50]
    )
    if real_folder and shares:
        readable = [path for path, share in shares.items() if share]
        copies = max(1, 800 // scale // len(readable))
        compare_speed(
            url, f"{len(readable)} real files, {copies} times", copy_pdfs(scratch / "real", readable, copies)
        )

    compare_memory(f"{files // 10:,} and {files:,} files", few, many)
    short = run_jobkeep(url, write_pdfs(scratch / "short", 2, pages // 10))[1]
    compare_memory(f"files of {pages // 10:,} and {pages:,} pages", short, long)

    if shares:
        median = statistics.median(shares.values())
        label = f"words found, median of {len(shares)} {'real' if real_folder else 'generated'} files"
        row(label, f"{median:.1%}", "100%", "", "98%", median >= WORDS_TARGET)
        worst = sorted(shares, key=shares.get)[:3]
        print("\nFewest words: " + ", ".join(f"{path.name} {shares[path]:.1%}" for path in worst) + ".")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--quick", action="store_true", help="a tenth of the size, where start-up weighs more"
    )
    args = parser.parse_args()
    if not shutil.which("pdftotext"):
        parser.error("pdftotext is missing: install poppler-utils and poppler-data")
    if args.folder and not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")
    with temporary_cluster() as cluster, tempfile.TemporaryDirectory() as scratch:
        measure(cluster.url, Path(scratch), args.folder, 10 if args.quick else 1)


if __name__ == "__main__":
    main()
