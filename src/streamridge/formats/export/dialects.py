"""How each database reads a column's value as a number, as a label or as a time.

A model takes several types for each, and the SQL cannot know which a table has, so it asks where the database lets it.
Each recipe is SQL in its own dialect, with `:x` for the value.
"""

from typing import NamedTuple


class Recipes(NamedTuple):
    """A term that needs a recipe which is None cannot be expressed."""

    number: str = "CAST(:x AS DOUBLE)"
    """NULL for whatever is not a number."""
    text: str | None = "CAST(:x AS TEXT)"
    """A label's text."""
    text_is_exact: bool = False
    """Whether `text` spells floats, booleans and times as levels do. If not, those are matched by value."""
    is_loosely_typed: bool = False
    """Whether each cell has a type of its own, with booleans held as numbers and times as text."""
    boolean: str = "CAST(:x AS BOOLEAN)"
    number_key: str = ":x"
    """NULL for a NaN. It keeps its type, since a float does not hold every integer."""
    moment: str | None = None
    """A value that is the same for each way to hold one time, to the microsecond."""
    seconds: str | None = None
    """Epoch seconds, of a time or of a number of `:ticks` per second."""
    wall_clock: str | None = None
    """From epoch seconds, the same count on the clocks of a `:zone`."""
    hashed: str | None = None
    """From text, the one of the `:slopes` that belongs to its bucket among `:buckets`."""
    lookup: str | None = None
    """From text, the one of the `:slopes` at its place among the `:levels`, or 0. Without this a CASE does it."""


PORTABLE = Recipes()

CASE_BLIND = Recipes(text=None)
"""For databases that by default take "north" and "North" to be equal."""

WITH_NAN = Recipes(
    number="NULLIF(CAST(:x AS DOUBLE), CAST('NaN' AS DOUBLE))",
    number_key="CASE WHEN CAST(:x AS TEXT) <> CAST(CAST('NaN' AS DOUBLE) AS TEXT) THEN :x END",
)
"""For databases that hold NaN, and take it to equal itself."""

# A cast to TIMESTAMP drops an offset, and one to TIMESTAMPTZ takes the session's zone where there is none.
_DUCKDB_HAS_ZONE = (
    "TYPEOF(:x) LIKE '%ZONE' OR (TYPEOF(:x) = 'VARCHAR' AND REGEXP_MATCHES(CAST(:x AS TEXT), ':.*[-+Z]'))"
)

DUCKDB = Recipes(
    number="NULLIF(TRY_CAST(:x AS DOUBLE), CAST('NaN' AS DOUBLE))",
    text=r"""CASE
        WHEN TYPEOF(:x) IN ('DOUBLE', 'FLOAT')
            THEN NULLIF(REGEXP_REPLACE(CAST(TRY_CAST(:x AS DOUBLE) + 0 AS TEXT), '[.]0$', ''), 'nan')
        WHEN TYPEOF(:x) LIKE 'DECIMAL%' THEN CASE
            WHEN REGEXP_MATCHES(CAST(:x AS TEXT), '[.].*[1-9]') THEN CAST(TRY_CAST(CAST(:x AS TEXT) AS DOUBLE) AS TEXT)
            ELSE SPLIT_PART(CAST(:x AS TEXT), '.', 1)
        END
        WHEN TYPEOF(:x) = 'BOOLEAN' THEN CASE CAST(:x AS TEXT) WHEN 'true' THEN 'True' WHEN 'false' THEN 'False' END
        WHEN TYPEOF(:x) LIKE 'TIMESTAMP%' THEN REGEXP_REPLACE(
            STRFTIME(MAKE_TIMESTAMP(CASE
                WHEN TYPEOF(:x) LIKE '%ZONE' THEN EPOCH_US(TRY_CAST(:x AS TIMESTAMPTZ))
                ELSE EPOCH_US(TRY_CAST(:x AS TIMESTAMP))
            END), '%Y-%m-%d %H:%M:%S.%f'),
            '( 00:00:00)?[.]0+$', '')
        ELSE CAST(:x AS TEXT)
    END""",
    text_is_exact=True,
    number_key=WITH_NAN.number_key,
    moment=f"CASE WHEN {_DUCKDB_HAS_ZONE} THEN EPOCH_US(TRY_CAST(:x AS TIMESTAMPTZ)) "
    "ELSE EPOCH_US(TRY_CAST(:x AS TIMESTAMP)) END",
    seconds=f"""CASE
        WHEN {_DUCKDB_HAS_ZONE} THEN EPOCH(TRY_CAST(:x AS TIMESTAMPTZ))
        ELSE COALESCE(EPOCH(TRY_CAST(:x AS TIMESTAMP)), TRY_CAST(:x AS DOUBLE) / :ticks)
    END""",
    wall_clock="EPOCH(TIMEZONE(:zone, TO_TIMESTAMP(:x)))",
    # Lists, since its CASE would work the subject out again for each branch.
    hashed="LIST_EXTRACT(:slopes, CAST('0x' || SUBSTRING(MD5(:x), 1, 8) AS BIGINT) % :buckets + 1)",
    lookup="COALESCE(LIST_EXTRACT(:slopes, LIST_POSITION(:levels, :x)), 0)",
)

# SQLite casts any text to 0. Comparing a value with its cast converts only the text that is a number.
SQLITE = Recipes(
    number="CASE WHEN TYPEOF(:x) = 'integer' OR :x = CAST(:x AS REAL) THEN CAST(:x AS REAL) END",
    # A float stays one, as its text would keep only 15 digits.
    text="CASE WHEN TYPEOF(:x) = 'real' THEN :x ELSE CAST(:x AS TEXT) END",
    is_loosely_typed=True,
    boolean="CASE WHEN TYPEOF(:x) <> 'text' THEN :x END",
    # Its time functions round to the millisecond, so the fraction of a second, at the 20th character, is read apart.
    moment="""CASE WHEN :x GLOB '[0-9][0-9][0-9][0-9]-*' THEN
        STRFTIME('%s', SUBSTR(:x, 1, 19) || LTRIM(SUBSTR(:x, 20), '.0123456789')) * 1000000
        + CASE WHEN SUBSTR(:x, 20, 1) = '.' THEN CAST(ROUND(SUBSTR(:x, 20) * 1e6) AS INTEGER) ELSE 0 END
    END""",
    seconds="""CASE
        WHEN TYPEOF(:x) = 'integer' OR :x = CAST(:x AS REAL) THEN CAST(:x AS REAL) / :ticks
        ELSE ROUND((JULIANDAY(:x) - 2440587.5) * 86400, 3)
    END""",
)
