/* Two kinds of claim. Both print their name, which the runner reads, and neither adds to the state. */

/* Must hold each time that it is passed. */
#define always(name, condition) \
  if :: (condition) :: else -> c_code { puts("violated: " name); }; assert(false) fi

/* Must hold at least once in the search, or the properties would say less than they seem to. */
#define sometimes(name, condition) \
  if :: (condition) -> c_code { static int seen; if (!seen) puts("reached: " name); seen = 1; } :: else fi
