"""rdata's parser of R's serialization format, with the corrections that workspaces need."""

import bz2
import gzip
import lzma
import re
from compression import zstd
from dataclasses import replace
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np
from rdata import parser
from rdata.parser._xdr import ParserXDR

DECOMPRESSORS = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
    b"\x28\xb5\x2f\xfd": zstd.decompress,
}
# Type codes of R's serialize.c that rdata does not implement.
WEAK_REFERENCE, RAW_VECTOR, PACKAGE, BASE_NAMESPACE, UNBOUND_VALUE = 23, 24, 248, 250, 252
BYTECODE_CELL_TYPES = (2, 6, 21, 239, 240, 243, 244)
HAS_ATTRIBUTES = 1 << 9


class _WorkspaceParser(ParserXDR):
    """Skips the types that occur inside functions and fitted models, and never in a column."""

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: Any = None
    ) -> Any:
        if info_int in BYTECODE_CELL_TYPES:  # These have no flags word.
            return super().parse_R_object(reference_list, bytecode_rep_list, info_int)
        position = self.file.tell()
        flags = int.from_bytes(self.file.read(4))
        type_code = flags & 0xFF
        if type_code not in (WEAK_REFERENCE, RAW_VECTOR, PACKAGE, BASE_NAMESPACE, UNBOUND_VALUE):
            self.file.seek(position)
            return super().parse_R_object(reference_list, bytecode_rep_list, info_int)
        info = parser.RObjectInfo(parser.RObjectType.NILVALUE, False, False, False, 0, 0)
        placeholder = parser.RObject(info, None, None)
        if type_code == RAW_VECTOR:
            self.parse_string(self.parse_int())
        elif type_code == PACKAGE:
            self.parse_int()
            self._parse_vector_value(reference_list, bytecode_rep_list)
        if type_code in (WEAK_REFERENCE, PACKAGE):
            reference_list.append(placeholder)
        if flags & HAS_ATTRIBUTES:
            self.parse_R_object(reference_list, bytecode_rep_list)
        return placeholder


def _expand_integer_sequence(state: Any) -> tuple[Any, Any]:
    """Expand `a:b`. rdata drops the last two elements of a descending sequence."""
    length, start, step = map(int, state.value)
    return replace(state.info, type=parser.RObjectType.INT), start + step * np.arange(length)


def _expand_deferred_strings(state: Any) -> tuple[Any, Any]:
    """Expand `as.character(numbers)`, with NA and R's 15 significant digits, unlike rdata."""
    source = state.value[0]
    info = replace(source.info, type=parser.RObjectType.STR, object=False, attributes=False, gp=0)
    string_info = replace(info, type=parser.RObjectType.CHAR)
    return info, [
        parser.RObject(
            string_info, None if number is None or isnan(number) else b"%.15g" % number, None
        )
        for number in source.value.tolist()
    ]


ALTREP_CONSTRUCTORS = {
    **parser.DEFAULT_ALTREP_MAP,
    b"compact_intseq": _expand_integer_sequence,
    b"deferred_string": _expand_deferred_strings,
    b"wrap_list": parser.DEFAULT_ALTREP_MAP[b"wrap_real"],
}


def parse_r_file(path: Path) -> Any:
    """Parse an RDS or RData file to a tree of `RObject`s. Nothing in it is evaluated."""
    content = path.read_bytes()
    for signature, decompress in DECOMPRESSORS.items():
        if content.startswith(signature):
            content = decompress(content)
            break
    if header := re.match(rb"(RDX[23]\n)?X\n", content):
        data = memoryview(content)[header.end() :]
        workspace_parser = _WorkspaceParser(
            data, expand_altrep=True, altrep_constructor_dict=ALTREP_CONSTRUCTORS
        )
        tree = workspace_parser.parse_all()
        workspace_parser.check_complete()
        return tree
    # The text and native formats are rare, since R writes XDR by default.
    extension = ".rda" if content.startswith(b"RD") else ".rds"
    return parser.parse_data(
        content, altrep_constructor_dict=ALTREP_CONSTRUCTORS, extension=extension
    )
