"""Features that are declared once and saved with the model, so that learning and predicting both take raw events.

>>> from streamridge import StreamingRidge
>>> ridge = StreamingRidge(terms=["item.price", Filled("wind"), Category("region")])
>>> ridge.update_one({"item": {"price": 2.5}, "region": "north"}, 30.0).learned
1
>>> ridge.features
('item.price', 'wind', 'missing(wind)', 'region=north')

A term learns nothing from the data but the levels that it has seen, so batching and merging change no fit.
"""

from streamridge.terms.base import Cross, Number, Term
from streamridge.terms.categories import Category, Hashed
from streamridge.terms.cyclic import Cyclic
from streamridge.terms.filled import Filled
from streamridge.terms.spline import Spline
from streamridge.terms.stored import read_term, write_term

__all__ = ["Category", "Cross", "Cyclic", "Filled", "Hashed", "Number", "Spline", "Term", "read_term", "write_term"]
