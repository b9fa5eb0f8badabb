package fairqueue

import (
	"container/list"
	"slices"
)

// Queue holds waiters. Its zero value is an empty queue. It must not be copied, and is not safe for concurrent use.
type Queue[T any] struct {
	// levels has the *tenantQueue of each tenant with a waiter, in the order of their turns.
	levels  [levelCount]list.List
	tenants map[tenantKey]*tenantQueue
	length  int
}

type tenantKey struct {
	level  int
	tenant string
}

// tenantQueue has the entries of one tenant at one level, by Order.
type tenantQueue struct {
	tenantKey
	turn    *list.Element
	entries list.List
}

// Entry is a waiter in a Queue.
type Entry[T any] struct {
	Value T
	order int64
	// tenant is nil once the entry has left the queue.
	tenant  *tenantQueue
	element *list.Element
}

// Len returns the number of waiters.
func (q *Queue[T]) Len() int { return q.length }

// Push adds a waiter. A tenant that had none takes its turn after the others.
func (q *Queue[T]) Push(key Key, value T) *Entry[T] {
	id := tenantKey{key.computeLevel(), key.Tenant}
	tenant := q.tenants[id]
	if tenant == nil {
		if q.tenants == nil {
			q.tenants = map[tenantKey]*tenantQueue{}
		}
		tenant = &tenantQueue{tenantKey: id}
		tenant.turn, q.tenants[id] = q.levels[id.level].PushBack(tenant), tenant
	}
	entry, previous := &Entry[T]{Value: value, order: key.Order, tenant: tenant}, tenant.entries.Back()
	for previous != nil && previous.Value.(*Entry[T]).order > key.Order {
		previous = previous.Prev()
	}
	if previous == nil {
		entry.element = tenant.entries.PushFront(entry)
	} else {
		entry.element = tenant.entries.InsertAfter(entry, previous)
	}
	q.length++
	return entry
}

// Peek returns the waiter that is next, or nil.
func (q *Queue[T]) Peek() *Entry[T] {
	for i := range q.levels {
		if turn := q.levels[i].Front(); turn != nil {
			return turn.Value.(*tenantQueue).entries.Front().Value.(*Entry[T])
		}
	}
	return nil
}

// Serve removes an entry that is in the queue, and ends its tenant's turn.
func (q *Queue[T]) Serve(entry *Entry[T]) {
	q.levels[entry.tenant.level].MoveToBack(entry.tenant.turn)
	q.Remove(entry)
}

// Remove removes an entry without ending its tenant's turn. It reports false if the entry had already left the queue.
func (q *Queue[T]) Remove(entry *Entry[T]) bool {
	tenant := entry.tenant
	if tenant == nil {
		return false
	}
	if tenant.entries.Remove(entry.element); tenant.entries.Len() == 0 {
		q.levels[tenant.level].Remove(tenant.turn)
		delete(q.tenants, tenant.tenantKey)
	}
	entry.tenant, entry.element = nil, nil
	q.length--
	return true
}

// List returns every waiter, in the order in which Peek and Serve would take them.
func (q *Queue[T]) List() []*Entry[T] {
	entries := make([]*Entry[T], 0, q.length)
	for i := range q.levels {
		var cursors []*list.Element
		for turn := q.levels[i].Front(); turn != nil; turn = turn.Next() {
			cursors = append(cursors, turn.Value.(*tenantQueue).entries.Front())
		}
		for len(cursors) > 0 {
			for j, cursor := range cursors {
				entries, cursors[j] = append(entries, cursor.Value.(*Entry[T])), cursor.Next()
			}
			cursors = slices.DeleteFunc(cursors, func(cursor *list.Element) bool { return cursor == nil })
		}
	}
	return entries
}
