/*
 * Open segments: one gateway writes frames, storage servers keep them, and two rival orderers cut, seal and fail over.
 * Sizes: FRAMES to write, SEGMENTS that may open, and the LAG in entries by which a role may trail the metalog.
 * Each `atomic` is one step. It leaves its scratch variables at 0, so that they do not tell equal states apart.
 */
#include "policy.pml"
#include "claims.pml"

#define ORDERERS 2
/* Indexes of `state` and `behind`. The orderers come first. TRUTH is the fold of the whole metalog. */
#define GATEWAY ORDERERS
#define TRUTH (ORDERERS + 1)

mtype = { lead, open, seal, failover };

typedef Entry {
  byte author;
  /* The cut: the new ordered count of a segment, or 0 for none. */
  byte segment;
  byte batches;
  mtype change;
  /* For checking only: the true order up to this entry. */
  short order
}

typedef LogState {
  byte leader;
  /* The active shard, and its servers. */
  byte shard;
  byte seats = FIRST_SEATS;
  /* Only the last segment to be opened can be open. */
  byte opened;
  bool isOpen;
  byte holders[SEGMENTS];
  byte ordered[SEGMENTS];
  /* The frames in log order, a decimal digit each: 12 is frame 1, then frame 2. */
  short order;
  byte seq
}

typedef Segment {
  /* What the writer has sent: `frame[n]` is in batch n. The bus may deliver any of it at any later time, or never. */
  byte sent;
  byte frame[FRAMES];
  byte durable[SERVERS];
  /* The highest count that each server has reported. An orderer may have heard any count up to it. */
  byte reported[SERVERS]
}

/* Newest first. An entry is forgotten once every role has applied it, so the metalog's length needs no bound. */
Entry metalog[LAG];
byte behind[TRUTH];
LogState state[TRUTH + 1];
Segment segments[SEGMENTS];
byte lost;

/* The lane's queue, a digit a frame, with its head in the lowest. */
short queue = (FRAMES == 2 -> 21 : 321);
byte queued = FRAMES;
bool isWriting;
/* For checking only. */
bool hasRequeued;

Entry entry;
byte i;
byte past;

#define last(role) (state[role].opened - 1)
#define isSealed(role, id) (id < state[role].opened && !(state[role].isOpen && id == last(role)))
#define stores(server, id, count) (segments[id].durable[server] >= count)
#define reports(server, id, count) (segments[id].reported[server] >= count)
#define storing(id, count) (state[TRUTH].holders[id] & serversWhere(stores, id, count))
#define isKept(id) (state[TRUTH].ordered[id] == 0 || storing(id, state[TRUTH].ordered[id]) != 0)
#define mayAppend (behind[0] < LAG && behind[1] < LAG && behind[GATEWAY] < LAG)

inline copyEntry(to, from) {
  to.author = from.author; to.segment = from.segment; to.batches = from.batches;
  to.change = from.change; to.order = from.order
}

inline clearEntry(it) {
  it.author = 0; it.segment = 0; it.batches = 0; it.change = 0; it.order = 0
}

inline checkNothingIsLost() {
  always("an ordered batch is never lost", isKept(0) && isKept(1) && isKept(SEGMENTS - 1))
}

/* LogState.apply: the cut first, then the change. */
inline apply(role) {
  d_step {
    do
    :: state[role].ordered[entry.segment] < entry.batches ->
      state[role].order = 10 * state[role].order + segments[entry.segment].frame[state[role].ordered[entry.segment]];
      state[role].ordered[entry.segment]++;
      state[role].seq++
    :: else -> break
    od;
    if
    :: entry.change == lead -> state[role].leader = entry.author
    :: entry.change == open ->
      state[role].holders[state[role].opened] = state[role].seats;
      state[role].opened++;
      state[role].isOpen = true
    :: entry.change == seal -> state[role].isOpen = false
    :: entry.change == failover ->
      /* The seats are alike and any suspicion may be false, so server 0 stands for whichever leaves. */
      state[role].isOpen = false;
      state[role].seats = FIRST_SEATS & ~only(0) | only(SPARE);
      state[role].shard = (POLICY == FINALIZE -> 1 : 0)
    :: else
    fi
  }
}

/*
 * Once every role has applied a seal, none looks at that segment's reports or at what was left out, so they are
 * cleared. So are partial copies, which is the worst case. Completing them is left to repair.pml.
 */
inline forgetPast() {
  d_step {
    for (past : 0 .. SEGMENTS - 1) {
      if
      :: isSealed(0, past) && isSealed(1, past) && isSealed(GATEWAY, past) ->
        for (i : 0 .. SERVERS - 1) {
          segments[past].reported[i] = 0;
          segments[past].durable[i] = (stores(i, past, state[TRUTH].ordered[past]) -> state[TRUTH].ordered[past] : 0)
        }
        for (i : 0 .. FRAMES - 1) { segments[past].frame[i] = 0 }
        segments[past].sent = 0
      :: else
      fi
    }
    past = 0; i = 0
  }
}

/* Follower.apply, with `entry` taken for the one at the role's next position. */
inline advance(role) {
  apply(role);
  behind[role]--;
  always("all readers agree on one order", state[role].order == metalog[behind[role]].order);
  if
  :: behind[0] <= behind[role] && behind[1] <= behind[role] && behind[GATEWAY] <= behind[role] ->
    clearEntry(metalog[behind[role]])
  :: else
  fi
}

inline follow(role) {
  copyEntry(entry, metalog[behind[role] - 1]);
  advance(role);
  clearEntry(entry)
}

inline append() {
  always("what is ordered was durable on a quorum",
    entry.batches == 0 || sizeOf(storing(entry.segment, entry.batches) | state[TRUTH].holders[entry.segment] & lost) > F);
  sometimes("a cut counts the report of a disk that is lost by then",
    entry.batches > 0 && sizeOf(storing(entry.segment, entry.batches)) < QUORUM);
#if POLICY == MASK
  sometimes("a cut goes on without one holder",
    entry.batches > 0 && lost == 0 && sizeOf(storing(entry.segment, entry.batches)) < COPIES);
#endif
  sometimes("one entry both cuts and seals", entry.batches > 0 && entry.change == seal);
  apply(TRUTH);
  always("each frame is ordered once, and in order",
    state[TRUTH].order == 0 || state[TRUTH].order == 1 || state[TRUTH].order == 12 || state[TRUTH].order == 123);
  checkNothingIsLost();
  sometimes("a frame that a seal left out is ordered after a failover",
    hasRequeued && state[TRUTH].seq == FRAMES && state[TRUTH].ordered[0] > 0 &&
    has(state[TRUTH].holders[1], SPARE) && lost == only(0));
  d_step {
    entry.order = state[TRUTH].order;
    for (i : 1 .. LAG - 1) { copyEntry(metalog[LAG - i], metalog[LAG - i - 1]) }
    copyEntry(metalog[0], entry);
    for (i : 0 .. GATEWAY) { behind[i]++ }
    i = 0
  }
}

/* Tally.cut, on whichever reports have arrived. */
inline chooseCut(me) {
  if
  :: state[me].isOpen ->
    entry.segment = last(me);
    entry.batches = state[me].ordered[last(me)];
    do
    :: sizeOf(state[me].holders[last(me)] & serversWhere(reports, last(me), entry.batches + 1)) >= QUORUM ->
      entry.batches++
    :: entry.batches > state[me].ordered[last(me)] -> break
    :: entry.segment = 0; entry.batches = 0; break
    od
  :: else
  fi
}

/* Timeouts only decide who tries, so here anyone may bid, and a leader may seal or fail over, at any time. */
inline chooseChange(me) {
  if
  :: state[me].leader != me -> entry.change = lead; entry.author = me
  :: else ->
    if
    :: state[me].isOpen -> entry.change = seal
    :: !state[me].isOpen && state[me].opened < SEGMENTS && state[GATEWAY].shard == state[me].shard -> entry.change = open
    :: state[me].seats == FIRST_SEATS && state[me].opened > 0 && state[me].opened < SEGMENTS -> entry.change = failover
    :: true
    fi
  fi
}

/* Sequencer.send. After any outcome but a known win, the orderer learns what happened by reading. */
inline compareAndSet(me) {
  if
  :: behind[me] == 0 ->
    append();
    if
    :: advance(me)
    :: sometimes("an append wins with an unknown outcome", true)
    fi
  :: else ->
    sometimes("a deposed leader's cut loses", entry.batches > 0 && state[TRUTH].leader != me && entry.change != lead);
    sometimes("a cut of a segment that is sealed by then loses", entry.batches > 0 && isSealed(TRUTH, entry.segment))
  fi
}

proctype orderer(byte me) {
  do
  :: atomic { behind[me] > 0 -> printf("orderer %d applies an entry\n", me); follow(me); forgetPast() }
  :: atomic {
      mayAppend ->
      chooseCut(me);
      chooseChange(me);
      if
      :: entry.batches > 0 || entry.change != 0 ->
        printf("orderer %d, %d behind, tries: cut segment %d at %d, change %e\n",
          me, behind[me], entry.segment, entry.batches, entry.change);
        compareAndSet(me)
      :: else
      fi;
      clearEntry(entry)
    }
  od
}

/* Lane.opened and Lane.settle: what a seal left out goes back to the head of the queue. */
inline settle() {
  if
  :: isWriting && !state[GATEWAY].isOpen ->
    i = segments[last(GATEWAY)].sent;
    do
    :: i > state[GATEWAY].ordered[last(GATEWAY)] ->
      i--;
      queue = 10 * queue + segments[last(GATEWAY)].frame[i];
      queued++;
      hasRequeued = true
    :: else -> i = 0; break
    od
  :: else
  fi;
  isWriting = state[GATEWAY].isOpen;
  always("no frame is forgotten", isWriting || state[GATEWAY].seq + queued >= FRAMES)
}

proctype gateway() {
  do
  :: atomic { behind[GATEWAY] > 0 -> printf("gateway applies an entry\n"); follow(GATEWAY); settle(); forgetPast() }
  :: atomic {
      isWriting && queued > 0 ->
      printf("gateway sends frame %d to segment %d\n", queue % 10, last(GATEWAY));
      sometimes("the gateway writes to a segment that is sealed by then", isSealed(TRUTH, last(GATEWAY)));
      segments[last(GATEWAY)].frame[segments[last(GATEWAY)].sent] = queue % 10;
      segments[last(GATEWAY)].sent++;
      queue = queue / 10;
      queued--
    }
  od
}

/* One server's copy of one segment. Its next batch may come from the writer or from another holder. */
#define mine segments[id].durable[me]
proctype copy(byte me; byte id) {
  do
  :: atomic {
      has(state[TRUTH].holders[id], me) && !has(lost, me) && mine < segments[id].sent ->
      mine++;
      printf("server %d has %d of segment %d durable\n", me, mine, id);
      segments[id].reported[me] = (mine > segments[id].reported[me] -> mine : segments[id].reported[me])
    }
  :: atomic {
      isSealed(TRUTH, id) && mine > state[TRUTH].ordered[id] ->
      printf("server %d drops what the seal of segment %d left out\n", me, id);
      sometimes("a seal leaves out a batch that is durable on a quorum", sizeOf(storing(id, mine)) >= QUORUM);
      mine = state[TRUTH].ordered[id];
      checkNothingIsLost()
    }
  od
}

proctype disk(byte me) {
  atomic {
    sizeOf(lost) < F ->
    printf("server %d loses its disk\n", me);
    lost = lost | only(me);
    for (i : 0 .. SEGMENTS - 1) { segments[i].durable[me] = 0 }
    i = 0;
    checkNothingIsLost()
  };
  false
}

init {
  atomic {
    run orderer(0);
    run orderer(1);
    run gateway();
    for (i : 0 .. SERVERS * SEGMENTS - 1) { run copy(i % SERVERS, i / SERVERS) }
    for (i : 0 .. SERVERS - 1) { run disk(i) }
    i = 0
  }
}
