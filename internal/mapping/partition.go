package mapping

import (
	"encoding/binary"
	"hash/crc32"
	"hash/fnv"

	"github.com/outbox-relay/outbox-relay/internal/event"
)

// partitioner hashes a key so that the hash modulo the number of partitions is another client's choice.
// It returns false for a key that the client would send anywhere.
type partitioner func(key []byte) (uint32, bool)

var partitioners = map[string]partitioner{"murmur2": javaHash, "crc32": librdkafkaHash, "fnv1a": saramaHash}

func (p partitioner) place(key []byte) event.Placement {
	if hash, ok := p(key); ok && key != nil {
		return event.Placement{Rule: event.Hashed, Value: hash}
	}
	return event.Placement{}
}

// javaHash is MurmurHash2 with Kafka's seed, less the sign bit.
func javaHash(key []byte) (uint32, bool) {
	const seed, mix = 0x9747b28c, 0x5bd1e995
	hash := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		word := binary.LittleEndian.Uint32(key) * mix
		hash = hash*mix ^ (word^word>>24)*mix
	}
	if len(key) > 0 {
		var tail [4]byte
		copy(tail[:], key)
		hash = (hash ^ binary.LittleEndian.Uint32(tail[:])) * mix
	}
	hash = (hash ^ hash>>13) * mix
	return (hash ^ hash>>15) & 0x7fffffff, true
}

// librdkafkaHash follows consistent_random, which spreads empty keys as well as null ones.
func librdkafkaHash(key []byte) (uint32, bool) { return crc32.ChecksumIEEE(key), len(key) > 0 }

// saramaHash is the magnitude of FNV-1a read as a signed number, since sarama negates a negative remainder.
func saramaHash(key []byte) (uint32, bool) {
	hasher := fnv.New32a()
	_, _ = hasher.Write(key)
	hash := hasher.Sum32()
	if int32(hash) < 0 {
		hash = -hash
	}
	return hash, true
}
