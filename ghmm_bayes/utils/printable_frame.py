"""Tables whose labels contain mathematical symbols. They have their own module because pandas is slow to import."""

import pandas as pd

from ghmm_bayes.utils.formatting import spell_out_symbols


class PrintableFrame(pd.DataFrame):
    """A DataFrame that prints without UnicodeEncodeError where standard output cannot encode its labels."""

    @property
    def _constructor(self) -> type[PrintableFrame]:
        return PrintableFrame

    @property
    def _constructor_sliced(self) -> type[PrintableSeries]:
        return PrintableSeries

    def __repr__(self) -> str:
        return spell_out_symbols(super().__repr__())


class PrintableSeries(pd.Series):
    """A row or a column of a `PrintableFrame`."""

    @property
    def _constructor(self) -> type[PrintableSeries]:
        return PrintableSeries

    @property
    def _constructor_expanddim(self) -> type[PrintableFrame]:
        return PrintableFrame

    def __repr__(self) -> str:
        return spell_out_symbols(super().__repr__())
