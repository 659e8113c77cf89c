"""Which files a split of MOVi consists of. Both the reader and the download ask."""

from pathlib import Path
from typing import NamedTuple

from course_lib.data.lists import opened_json

INFO = "dataset_info.json"


class Described(NamedTuple):
    dataset: str  # such as movi_c
    shards: dict[str, int]  # how many videos each file holds
    size: int  # in bytes


def describe(info: Path, split: str) -> Described:
    with opened_json(info, f"MOVi's description, with a {split} split") as content:
        name, entry = content["name"], {each["name"]: each for each in content["splits"]}[split]
        if not str(name).isidentifier():  # it becomes part of a path
            raise ValueError(f"the name {name!r}")
        counts = [int(count) for count in entry["shardLengths"]]
        stem = f"{name}-{split}.tfrecord"
        shards = {f"{stem}-{i:05}-of-{len(counts):05}": count for i, count in enumerate(counts)}
        return Described(name, shards, int(entry.get("numBytes", 0)))
