"""The nine positions of the 3×3 window, its taps, by number. A window's winner is the tap that holds its maximum."""

# A tap's number is that of its row plus that of its column.
TOP_ROW = 0
MIDDLE_ROW = 3
BOTTOM_ROW = 6
LEFT_COLUMN = 0
CENTRE_COLUMN = 1
RIGHT_COLUMN = 2

TOP_LEFT, TOP, TOP_RIGHT = 0, 1, 2
LEFT, CENTRE, RIGHT = 3, 4, 5
BOTTOM_LEFT, BOTTOM, BOTTOM_RIGHT = 6, 7, 8
