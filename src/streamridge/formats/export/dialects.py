"""How each database reads a column's value as a number, as a label or as a time.

A model takes several types for each, and the SQL cannot know which a table has, so it asks where the database lets it.
Each recipe is SQL in its own dialect, with `{x}` for the value. It must be valid for a column of any type.
"""

from typing import NamedTuple


class Recipes(NamedTuple):
    """A term that needs a recipe which is None cannot be expressed."""

    number: str
    """A double. For text that is no number it is NULL or an error, and never 0."""
    is_nan: str
    any_text: str
    """The database's own text for a value."""
    label_text: str | None
    """The same, such that no collation takes "north" and "North" to be equal."""
    spells_every_label: bool = False
    """Whether `label_text` spells floats, booleans and times as levels do. If not, the next three match those."""
    if_number: str | None = None
    """The value if it is a number, and otherwise NULL."""
    boolean_text: str | None = None
    """'true' or 'false' for a boolean, and otherwise NULL."""
    moment: str | None = None
    """A value that is the same for each way to hold one time, and NULL for one between microseconds."""
    padded_text: str | None = None
    """Where `label_text` drops the spaces that pad a value, one that keeps them."""
    widened_number: str | None = None
    """Where `number` reads a float32 by its decimals, its exact value. NULL for any other type."""
    misreads_decimals: bool = False
    """Whether it may read a constant, such as 45.230518, as the float next to the right one."""
    seconds: str | None = None
    """Epoch seconds, of a time or of a number of `{ticks}` per second."""
    wall_clock: str | None = None
    """From epoch seconds, the same count on the clocks of a `{zone}`."""
    hashed: str | None = None
    """From text, the one of the `{slopes}` that belongs to its bucket among `{buckets}`."""
    lookup: str | None = None
    """The one of the `{slopes}` at a value's place among the `{levels}`, or else `{other}`. Or else a CASE does it."""


PORTABLE = Recipes(
    number="CAST({x} AS DOUBLE)",
    is_nan="LOWER(CAST({x} AS TEXT)) = 'nan'",
    any_text="CAST({x} AS TEXT)",
    label_text="CAST({x} AS TEXT)",
    # An integer is matched by its text, so only what has a point is left, and '03' is not taken for 3.
    if_number="CASE WHEN CAST({x} AS TEXT) LIKE '%.%' AND TRY_CAST(CAST({x} AS TEXT) AS DOUBLE) IS NOT NULL "
    "THEN {x} END",
    boolean_text="LOWER(CAST({x} AS TEXT))",
)
"""For the databases that have no recipes of their own. sqlglot translates these."""

# A cast to TIMESTAMP drops an offset, and one to TIMESTAMPTZ takes the session's zone where there is none.
_DUCKDB_HAS_ZONE = (
    "TYPEOF({x}) LIKE '%ZONE' OR (TYPEOF({x}) = 'VARCHAR' AND REGEXP_MATCHES(CAST({x} AS TEXT), ':.*[-+Z]'))"
)

# Its casts also take other text, such as 2020/1/2 and 'epoch', which a model does not.
_ISO_TIME = r"\d\d\d\d-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.]\d\d?\d?\d?\d?\d?0*)?)?(Z|[+-]\d\d(:?\d\d)?)?)?"

DUCKDB = Recipes(
    number="NULLIF(TRY_CAST({x} AS DOUBLE), CAST('NaN' AS DOUBLE))",
    is_nan="TYPEOF({x}) IN ('DOUBLE', 'FLOAT') AND ISNAN(TRY_CAST({x} AS DOUBLE))",
    any_text="CAST({x} AS TEXT)",
    label_text="""DECODE(ENCODE(CASE
        WHEN TYPEOF({x}) IN ('DOUBLE', 'FLOAT')
            THEN REGEXP_REPLACE(CAST(NULLIF(TRY_CAST({x} AS DOUBLE), CAST('NaN' AS DOUBLE)) + 0 AS TEXT), '[.]0$', '')
        WHEN TYPEOF({x}) LIKE 'DECIMAL%' THEN CASE
            WHEN REGEXP_MATCHES(CAST({x} AS TEXT), '[.].*[1-9]')
                THEN CAST(TRY_CAST(CAST({x} AS TEXT) AS DOUBLE) AS TEXT)
            ELSE SPLIT_PART(CAST({x} AS TEXT), '.', 1)
        END
        WHEN TYPEOF({x}) = 'BOOLEAN' THEN CASE CAST({x} AS TEXT) WHEN 'true' THEN 'True' WHEN 'false' THEN 'False' END
        WHEN TYPEOF({x}) LIKE 'TIMESTAMP%' THEN REGEXP_REPLACE(
            STRFTIME(MAKE_TIMESTAMP(CASE
                WHEN TYPEOF({x}) LIKE '%ZONE' THEN EPOCH_US(TRY_CAST({x} AS TIMESTAMPTZ))
                ELSE EPOCH_US(TRY_CAST({x} AS TIMESTAMP))
            END), '%Y-%m-%d %H:%M:%S.%f'),
            '( 00:00:00)?[.]0+$', '')
        ELSE CAST({x} AS TEXT)
    END)) COLLATE C""",
    spells_every_label=True,
    moment=f"""CASE
        WHEN NOT REGEXP_FULL_MATCH(CAST({{x}} AS TEXT), '{_ISO_TIME}') THEN NULL
        WHEN {_DUCKDB_HAS_ZONE} THEN EPOCH_US(TRY_CAST({{x}} AS TIMESTAMPTZ))
        ELSE EPOCH_US(TRY_CAST({{x}} AS TIMESTAMP))
    END""",
    seconds=f"""CASE
        WHEN {_DUCKDB_HAS_ZONE} THEN EPOCH(TRY_CAST({{x}} AS TIMESTAMPTZ))
        ELSE COALESCE(EPOCH(TRY_CAST({{x}} AS TIMESTAMP)), TRY_CAST({{x}} AS DOUBLE) / {{ticks}})
    END""",
    wall_clock="EPOCH(TIMEZONE({zone}, TO_TIMESTAMP({x})))",
    # Lists, since its CASE would work the subject out again for each branch.
    hashed="LIST_EXTRACT([{slopes}], CAST('0x' || SUBSTRING(MD5({x}), 1, 8) AS BIGINT) % {buckets} + 1)",
    lookup="COALESCE(LIST_EXTRACT([{slopes}], LIST_POSITION([{levels}], {x})), {other})",
)

# Each cell has a type of its own. Booleans are held as numbers, times as text, and NaN as NULL.
SQLITE = Recipes(
    # It casts any text to 0. Comparing a value with its cast converts only the text that is a number.
    number="CASE WHEN TYPEOF({x}) = 'integer' OR {x} = CAST({x} AS REAL) THEN CAST({x} AS REAL) END",
    is_nan="0",
    any_text="CAST({x} AS TEXT)",
    # A float's text keeps only 15 digits.
    label_text="CASE WHEN TYPEOF({x}) <> 'real' THEN CAST({x} AS TEXT) END",
    if_number="CASE WHEN TYPEOF({x}) = 'real' THEN {x} END",
    boolean_text="CASE WHEN TYPEOF({x}) <> 'text' THEN CASE {x} WHEN 1 THEN 'true' WHEN 0 THEN 'false' END END",
    misreads_decimals=True,
    # Its time functions round to the millisecond, so the fraction of a second, at the 20th character, is read apart.
    moment="""CASE WHEN {x} GLOB '[0-9][0-9][0-9][0-9]-*'
        AND NOT (SUBSTR({x}, 20) GLOB '.[0-9][0-9][0-9][0-9][0-9][0-9][0-9]*' AND CAST(SUBSTR({x}, 27) AS INT) > 0) THEN
        STRFTIME('%s', SUBSTR({x}, 1, 19) || LTRIM(SUBSTR({x}, 20), '.0123456789')) * 1000000
        + CASE WHEN SUBSTR({x}, 20, 1) = '.' THEN CAST(ROUND(SUBSTR({x}, 20) * 1e6) AS INTEGER) ELSE 0 END
    END""",
    seconds="""CASE
        WHEN TYPEOF({x}) = 'integer' OR {x} = CAST({x} AS REAL) THEN CAST({x} AS REAL) / {ticks}
        ELSE ROUND((JULIANDAY({x}) - 2440587.5) * 86400, 3)
    END""",
)

# Casts are checked before any row is read, and only that to text is valid for every type.
POSTGRES = Recipes(
    number="NULLIF(CAST(REPLACE(REPLACE(CAST({x} AS TEXT), 'true', '1'), 'false', '0') AS FLOAT8), 'NaN')",
    is_nan="PG_TYPEOF({x}) IN ('float8', 'float4', 'numeric') AND CAST({x} AS TEXT) = 'NaN'",
    any_text="CAST({x} AS TEXT)",
    label_text='CAST({x} AS TEXT) COLLATE "C"',
    if_number="CASE WHEN PG_TYPEOF({x}) IN ('float8', 'float4', 'numeric') THEN {x} END",
    boolean_text="CASE WHEN PG_TYPEOF({x}) = CAST('boolean' AS REGTYPE) THEN CAST({x} AS TEXT) END",
    padded_text='CASE WHEN {x} IS NOT NULL THEN CONCAT({x}) END COLLATE "C"',
    widened_number="CAST(CAST(CASE WHEN PG_TYPEOF({x}) = CAST('float4' AS REGTYPE) THEN CAST({x} AS TEXT) END "
    "AS FLOAT4) AS FLOAT8)",
)

SPARK = Recipes(
    number="NULLIF(TRY_CAST({x} AS DOUBLE), CAST('NaN' AS DOUBLE))",
    is_nan="TYPEOF({x}) IN ('double', 'float') AND CAST({x} AS STRING) = 'NaN'",
    any_text="CAST({x} AS STRING)",
    label_text="DECODE(ENCODE(CAST({x} AS STRING), 'UTF-8'), 'UTF-8')",
    if_number="CASE WHEN TYPEOF({x}) RLIKE '^(double|float|decimal)' THEN {x} END",
    boolean_text="CASE WHEN TYPEOF({x}) = 'boolean' THEN CAST({x} AS STRING) END",
)

CLICKHOUSE = Recipes(
    number="CAST({x} AS Nullable(Float64))",
    is_nan="toTypeName({x}) LIKE '%Float%' AND toString({x}) LIKE '%nan'",
    any_text="toString({x})",
    label_text="toString({x})",
    if_number="CASE WHEN match(toTypeName({x}), 'Float|Decimal') THEN {x} END",
    boolean_text="CASE WHEN toTypeName({x}) LIKE '%Bool%' THEN toString({x}) END",
)

MYSQL = Recipes(
    # It casts any text to 0. No NaN can be stored.
    number="CASE WHEN CAST({x} AS CHAR) REGEXP '^ *[-+]?[0-9]*[.]?[0-9]+[.]?([eE][-+]?[0-9]+)? *$' "
    "THEN CAST({x} AS DOUBLE) END",
    is_nan="FALSE",
    any_text="CAST({x} AS CHAR)",
    label_text=None,
)

# sqlglot would translate TEXT to CLOB, which cannot be compared.
ORACLE = Recipes(
    number="CAST({x} AS BINARY_DOUBLE)",
    is_nan="LOWER(TO_CHAR({x})) = 'nan'",
    any_text="TO_CHAR({x})",
    label_text="TO_CHAR({x})",
    if_number="CASE WHEN INSTR(TO_CHAR({x}), '.') > 0 AND VALIDATE_CONVERSION(TO_CHAR({x}) AS BINARY_DOUBLE) = 1 "
    "THEN {x} END",
    boolean_text="CASE LOWER(TO_CHAR({x})) WHEN '1' THEN 'true' WHEN '0' THEN 'false' ELSE LOWER(TO_CHAR({x})) END",
)
