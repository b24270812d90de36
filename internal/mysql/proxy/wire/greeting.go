package wire

import (
	"encoding/binary"
	"errors"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// greeting is the first packet of the server.
type greeting struct {
	payload      []byte
	version      string
	session      uint32
	capabilities uint32
	collation    uint8
	status       uint16
}

func parseGreeting(payload []byte) (greeting, error) {
	if len(payload) > 0 && payload[0] == protocol.ERR_HEADER {
		return greeting{}, parseError(payload)
	}
	version, rest := cutString(payload)
	if len(rest) < 20 || len(version) == 0 || version[0] != protocol.ClassicProtocolVersion {
		return greeting{}, errors.New("it does not speak MySQL's protocol")
	}
	le := binary.LittleEndian
	return greeting{
		payload:      payload,
		version:      version[1:],
		session:      le.Uint32(rest),
		capabilities: uint32(le.Uint16(rest[13:])) | uint32(le.Uint16(rest[18:]))<<16,
		collation:    rest[15],
		status:       le.Uint16(rest[16:]),
	}, nil
}

// plugin is one that every client of this kind of server has.
func (g greeting) plugin() string {
	if strings.Contains(g.version, "MariaDB") {
		return protocol.AUTH_NATIVE_PASSWORD
	}
	return protocol.AUTH_CACHING_SHA2_PASSWORD
}

// forChild gives the greeting with another salt, and without the capabilities that are not offered.
func (g greeting) forChild(salt []byte) []byte {
	le := binary.LittleEndian
	capabilities := g.capabilities&offered | protocol.CLIENT_SSL
	p := append([]byte{protocol.ClassicProtocolVersion}, g.version+"\x00"...)
	p = le.AppendUint32(p, g.session)
	p = append(p, salt[:8]...)
	p = append(p, 0)
	p = le.AppendUint16(p, uint16(capabilities))
	p = append(p, g.collation)
	p = le.AppendUint16(p, g.status)
	p = le.AppendUint16(p, uint16(capabilities>>16))
	p = append(p, byte(len(salt)+1))
	p = append(p, make([]byte, 10)...) // MariaDB's own capabilities are among these
	p = append(p, salt[8:]...)
	return append(p, "\x00"+g.plugin()+"\x00"...)
}
