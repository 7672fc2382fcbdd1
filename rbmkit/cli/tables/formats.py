"""What the ending of a file's name says about its format."""

import re
from pathlib import Path

from rbmkit.io import alignments
from rbmkit.io.files import COMPRESSORS

_ENDINGS = {
    "text": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "Excel": (".xlsx",),
    "Excel with macros": (".xlsm",),
    "Parquet": (".parquet", ".pq"),
    "Feather": (".feather", ".arrow"),
    "npy": (".npy",),
    "npz": (".npz",),
    "FASTA": alignments.FASTA_ENDINGS,
    "alignment": alignments.OTHER_ENDINGS,
    "Stata": (".dta",),
    "JSON": (".json",),
}
# Formats that are named to the user, and not read.
_FOREIGN = {
    "an older kind of workbook": (".xls", ".xlsb"),
    "an OpenDocument or Numbers spreadsheet": (".ods", ".numbers"),
    "Weka's ARFF": (".arff",),
    "an SPSS file": (".sav", ".zsav", ".por"),
    "a SAS file": (".sas7bdat", ".xpt"),
    "an R data file": (".rds", ".rda", ".rdata"),
    "an HDF5 or MATLAB file": (".h5", ".hdf5", ".h5ad", ".mat"),
    "a pickle": (".pkl", ".pickle"),
    "a database": (".db", ".sqlite"),
    "an ORC or Avro file": (".orc", ".avro"),
    "JSON": (".json", ".jsonl", ".ndjson"),
    "a web page or XML": (".html", ".htm", ".xml"),
    "a PHYLIP, NEXUS or MSF alignment": (".phy", ".phylip", ".nex", ".nexus", ".msf"),
    "an archive": (".zip", ".tar", ".7z", ".zst", ".lz4"),
}
FOREIGN = {ending: name for name, endings in _FOREIGN.items() for ending in endings}
FORMATS = {ending: name for name, endings in _ENDINGS.items() for ending in endings}


def ending_of(path: Path) -> str:
    """In lower case, and without that of a compression."""
    path = Path(path.name.lower())
    return (path.with_suffix("") if path.suffix in COMPRESSORS else path).suffix


def format_of(path: Path) -> str | None:
    is_idx = re.search(r"(?i)idx\d?([-.]ubyte)?(\.gz)?$", path.name)
    return "idx" if is_idx else FORMATS.get(ending_of(path))
