"""The colour of each slot, which is the same in every figure and file."""

# Okabe and Ito's palette, then Paul Tol's muted one: both made for colour-blind readers.
SLOT_COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"),
    *("#332288", "#88CCEE", "#44AA99", "#117733", "#999933", "#DDCC77", "#882255", "#AA4499"),
)
TINT = 0.65  # how much of an overlay is its slot's colour; the rest is the picture in grey
