/* POLICY is given on the command line. Each policy tolerates the loss of F disks. */
#define FINALIZE 1
#define REPLACE 2
#define MASK 3

#define F 1
#define QUORUM (F + 1)
#if POLICY == MASK
#define COPIES (2 * F + 1)
#else
#define COPIES (F + 1)
#endif

/* Servers 0 to COPIES - 1 have the seats at first, and the last is a spare. A set of servers is a byte of bits. */
#define SERVERS (COPIES + 1)
#define SPARE COPIES
#define FIRST_SEATS ((1 << COPIES) - 1)
#define only(server) (1 << (server))
#define has(set, server) (((set) >> (server)) & 1)
#define sizeOf(set) (has(set, 0) + has(set, 1) + has(set, 2) + has(set, 3))

/* The servers for which `test(server, a, b)` holds. There are three servers or four. */
#define serversWhere(test, a, b) \
  (test(0, a, b) | test(1, a, b) << 1 | test(2, a, b) << 2 | (SERVERS > 3 && test(SERVERS - 1, a, b)) << 3)
