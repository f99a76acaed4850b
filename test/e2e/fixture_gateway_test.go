package e2e

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// gateway stands in for a hosted service in front of one real broker.
type gateway struct {
	// newest caps the versions that it offers.
	newest map[kmsg.Key]int16
	// refuse answers a request in the broker's place, or returns nil to pass it on. It may be nil.
	refuse func(kmsg.Request) kmsg.Response
}

// useGateway makes commands from now on reach the config's broker through g.
func (f *fixture) useGateway(g gateway) {
	f.t.Helper()
	f.config["kafka.brokers"] = []string{serveStandIn(f.t, f.config["kafka.brokers"].([]string)[0], g.play)}
}

func (g gateway) play(client, broker net.Conn) {
	for {
		frame, err := readKafkaFrame(client)
		if err != nil {
			return
		}
		request, response := parseKafkaRequest(frame), []byte(nil)
		if g.refuse != nil {
			response = encodeKafkaResponse(frame, g.refuse(request))
		}
		if response == nil {
			writeKafkaFrame(broker, frame)
			if response, err = readKafkaFrame(broker); err != nil {
				return
			}
		}
		if offer, ok := request.ResponseKind().(*kmsg.ApiVersionsResponse); ok && offer.ReadFrom(response[4:]) == nil {
			g.capVersions(offer)
			response = encodeKafkaResponse(frame, offer)
		}
		writeKafkaFrame(client, bytes.ReplaceAll(response, kafkaEndpoint(broker.RemoteAddr()), kafkaEndpoint(client.LocalAddr())))
	}
}

func (g gateway) capVersions(offer *kmsg.ApiVersionsResponse) {
	for i, api := range offer.ApiKeys {
		if newest, capped := g.newest[kmsg.Key(api.ApiKey)]; capped {
			offer.ApiKeys[i].MaxVersion = newest
		}
	}
}

func parseKafkaRequest(frame []byte) kmsg.Request {
	field := func(offset int) int16 { return int16(binary.BigEndian.Uint16(frame[offset:])) }
	request := kmsg.RequestForKey(field(0))
	request.SetVersion(field(2))
	body := frame[10+max(field(8), 0):] // After the client id.
	if request.IsFlexible() {
		body = body[1:]
	}
	_ = request.ReadFrom(body) // The broker judges the request.
	return request
}

func encodeKafkaResponse(request []byte, response kmsg.Response) []byte {
	if response == nil {
		return nil
	}
	response.SetVersion(int16(binary.BigEndian.Uint16(request[2:])))
	header := slices.Clone(request[4:8])
	if response.IsFlexible() {
		header = append(header, 0)
	}
	return response.AppendTo(header)
}
