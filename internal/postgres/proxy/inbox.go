package proxy

import (
	"context"
	"reflect"

	"github.com/jackc/pgx/v5/pgproto3"
)

// readAhead is more messages than one statement takes, so that the end of the connection is seen while that runs.
const readAhead = 16

// inbox has the client's messages, which it reads ahead.
type inbox struct {
	messages chan pgproto3.FrontendMessage
	peeked   pgproto3.FrontendMessage
}

// receive reads until the connection or the context ends. It calls gone if the client has left without a goodbye.
func receive(ctx context.Context, in *pgproto3.Backend, gone func()) *inbox {
	i := &inbox{messages: make(chan pgproto3.FrontendMessage, readAhead)}
	go func() {
		defer close(i.messages)
		for {
			message, err := in.Receive()
			if err == nil {
				message, err = clone(message)
			}
			if err != nil {
				gone()
				return
			}
			if _, leaves := message.(*pgproto3.Terminate); leaves {
				return
			}
			select {
			case i.messages <- message:
			case <-ctx.Done():
				return
			}
		}
	}()
	return i
}

// clone returns a message that the next read does not overwrite.
func clone(message pgproto3.FrontendMessage) (pgproto3.FrontendMessage, error) {
	const headerSize = 5
	encoded, err := message.Encode(nil)
	if err != nil {
		return nil, err
	}
	copied := reflect.New(reflect.TypeOf(message).Elem()).Interface().(pgproto3.FrontendMessage)
	return copied, copied.Decode(encoded[headerSize:])
}

// peek returns the next message and leaves it there. It is nil if the client has left.
func (i *inbox) peek() pgproto3.FrontendMessage {
	if i.peeked == nil {
		i.peeked = <-i.messages
	}
	return i.peeked
}

func (i *inbox) next() pgproto3.FrontendMessage {
	message := i.peek()
	i.peeked = nil
	return message
}
