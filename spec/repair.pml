/*
 * One sealed segment: two rival orderers move it between storage servers that lag, restart and lose their disks.
 * It starts from what ordering.pml guarantees at a seal: every ordered batch is on a quorum of the holders.
 * Sizes: the segment's BATCHES, and the ENTRIES that the metalog takes after the seal.
 */
#include "policy.pml"
#include "claims.pml"

#define NOBODY 7

mtype = { lead, recruit, dismiss, handover };

typedef LogState {
  byte leader;
  byte holders;
  /* The recruit `to` is to take the place of `from`. */
  byte from;
  byte to;
  byte changedAt
}

/* The metalog, as the state after each entry. Position 0 is the seal. */
LogState at[ENTRIES + 1];
byte length;

byte durable[SERVERS];
/* The latest position of a heartbeat in which each server said "copied". It may arrive at any later time. */
byte copiedAt[SERVERS];
byte lost;

/* The entry that an orderer is making. */
mtype change;
byte leaving;
byte joining;

#define truth at[length]
#define isWhole(server, a, b) (durable[server] == BATCHES)
#define whole serversWhere(isWhole, 0, 0)
#define hasMoreThan(server, count, b) (durable[server] > count)
#define keeps(position, server) (has(at[position].holders, server) || at[position].to == server)
#define concerns(position, server) \
  (keeps(position, server) != keeps(position - 1, server) || \
   (at[position].to == server) != (at[position - 1].to == server))

inline checkCopies() {
  always("an ordered batch is never lost", (truth.holders & whole) != 0);
  always("only a lost disk takes a copy from the quorum", sizeOf(truth.holders & (whole | lost)) > F);
  always("a segment keeps its number of holders", sizeOf(truth.holders) == COPIES)
}

/* LogState.changeSegment */
inline append(author) {
  d_step {
    length++;
    truth.leader = at[length - 1].leader; truth.holders = at[length - 1].holders;
    truth.from = at[length - 1].from; truth.to = at[length - 1].to;
    truth.changedAt = (change == lead -> at[length - 1].changedAt : length);
    if
    :: change == handover -> truth.holders = truth.holders & ~only(truth.from) | only(truth.to)
    :: else
    fi;
    if
    :: change == lead -> truth.leader = author
    :: change == recruit -> truth.from = leaving; truth.to = joining
    :: else -> truth.from = NOBODY; truth.to = NOBODY
    fi
  };
  checkCopies();
  sometimes("a lost disk's place is filled", change == handover && lost != 0 && (truth.holders & ~whole) == 0);
  sometimes("a segment is handed to a disk that is lost by then", change == handover && has(lost, at[length - 1].to));
  sometimes("a new leader ends what the last began", change == handover && at[length - 1].changedAt < length - 1);
  sometimes("a former holder gets the segment back", change == handover && length > 2 && truth.holders == FIRST_SEATS)
}

inline chooseFrom(set, chosen) {
  if
  :: has(set, 0) -> chosen = 0
  :: has(set, 1) -> chosen = 1
  :: has(set, 2) -> chosen = 2
  :: has(set, 3) -> chosen = 3
  fi
}

/* re-replication.ts. Any server may be suspected or draining, so any holder may leave and any recruit be dismissed. */
#define view at[position]
inline decide() {
  if
  :: view.leader != me -> change = lead
  :: view.leader == me && view.to == NOBODY ->
    change = recruit;
    chooseFrom(view.holders, leaving);
    chooseFrom((only(SERVERS) - 1) & ~view.holders, joining)
  :: view.leader == me && view.to != NOBODY ->
    sometimes("an old report tells of a copy that is dropped by then",
      position == length && copiedAt[view.to] > 0 && durable[view.to] == 0 && !has(lost, view.to));
    if
    :: copiedAt[view.to] >= view.changedAt -> change = handover
    :: change = dismiss
    fi
  fi
}

/* An unknown outcome needs no step of its own: the winner too learns of its entry by reading. */
proctype orderer(byte me) {
  byte position;
  do
  :: atomic { position < length -> position++; printf("orderer %d applies entry %d\n", me, position) }
  :: atomic {
      length < ENTRIES ->
      decide();
      printf("orderer %d tries after entry %d: %e (from %d to %d)\n", me, position, change, leaving, joining);
      if
      :: position == length -> append(me)
      :: else ->
        sometimes("a handover loses to a rival's dismissal",
          change == handover && truth.holders == view.holders && truth.to == NOBODY && truth.leader != me)
      fi;
      change = 0; leaving = 0; joining = 0
    }
  od
}

proctype storage(byte me) {
  /* It rests only at entries that concern it, since the others change nothing that it does. */
  byte position;
  /* Where a restart begins. */
  byte saved;
  byte next;
  do
  :: atomic {
      position < length ->
      next = position + 1;
      do
      :: next <= length && !concerns(next, me) -> next++
      :: else -> break
      od;
      position = (next <= length -> next : position);
      next = 0;
      printf("server %d is at entry %d\n", me, position)
    }
  :: atomic { saved < position -> saved = position; printf("server %d saves its state\n", me) }
  :: atomic {
      saved < position ->
      printf("server %d restarts from entry %d\n", me, saved);
      sometimes("a recruit with a whole copy restarts from before its recruitment", view.to == me && has(whole, me));
      position = saved
    }
  /* Repair.pull */
  :: atomic {
      keeps(position, me) && serversWhere(hasMoreThan, durable[me], 0) != 0 ->
      durable[me]++;
      printf("server %d pulls batch %d\n", me, durable[me])
    }
  /* Storage.tidy */
  :: atomic {
      !keeps(position, me) && durable[me] > 0 ->
      printf("server %d drops its copy\n", me);
      sometimes("a server drops a copy that it is recruited for again", truth.to == me);
      durable[me] = 0;
      checkCopies()
    }
  /* Storage.isCopied and Storage.heartbeat */
  :: atomic {
      view.to == me && durable[me] == BATCHES && saved >= view.changedAt && copiedAt[me] < position ->
      copiedAt[me] = position;
      printf("server %d reports its copy\n", me)
    }
  /* The copies tolerate F lost disks at a time. One stops counting when the segment no longer names it. */
  :: atomic {
      sizeOf(lost & (truth.holders | only(truth.to))) < F ->
      printf("server %d loses its disk\n", me);
      sometimes("a second holder is lost after the first was replaced", (lost & FIRST_SEATS) != 0 && has(truth.holders, me));
      lost = lost | only(me);
      durable[me] = 0; position = 0; saved = 0;
      checkCopies();
      break
    }
  od;
  false
}

init {
  byte server;
  atomic {
    truth.holders = FIRST_SEATS; truth.from = NOBODY; truth.to = NOBODY;
    for (server : 0 .. QUORUM - 1) { durable[server] = BATCHES }
    for (server : 0 .. SERVERS - 1) { run storage(server) }
    run orderer(0);
    run orderer(1)
  }
}
