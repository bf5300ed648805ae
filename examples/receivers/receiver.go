// Verifies, drops repeats and acknowledges, in any signed format. It needs no module.
//
// Run: MCP_HOOKS_SECRET=... PORT=8787 go run receiver.go
package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Longer than the retry schedule. Keep the ids in your database, with the work itself.
const remember = 30 * time.Hour

var (
	secret = os.Getenv("MCP_HOOKS_SECRET")
	seen   sync.Map
)

func handle(event map[string]any) {
	fmt.Println("handled", event["event"])
}

func mac(key []byte, prefix string, body []byte) []byte {
	hash := hmac.New(sha256.New, key)
	hash.Write([]byte(prefix))
	hash.Write(body)
	return hash.Sum(nil)
}

// signatures returns the timestamp, the signatures that were sent, and the one that the secret gives.
func signatures(h http.Header, body []byte) (string, string, string) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	if sent := h.Get("webhook-signature"); sent != "" && err == nil {
		stamp := h.Get("webhook-timestamp")
		return stamp, sent, "v1," + base64.StdEncoding.EncodeToString(mac(key, h.Get("webhook-id")+"."+stamp+".", body))
	}
	if sent := h.Get("X-Ai-Memory-Signature"); sent != "" {
		stamp, hashed := h.Get("X-Ai-Memory-Timestamp"), sha256.Sum256([]byte(secret))
		return stamp, sent, "sha256=" + hex.EncodeToString(mac(hashed[:], stamp+".", body))
	}
	stamp := h.Get("X-EVOKORE-Timestamp")
	return stamp, h.Get("X-EVOKORE-Signature"), hex.EncodeToString(mac([]byte(secret), stamp+".", body))
}

func isAuthentic(h http.Header, body []byte) bool {
	stamp, sent, expected := signatures(h, body)
	seconds, err := strconv.ParseInt(stamp, 10, 64)
	if err != nil || math.Abs(time.Since(time.Unix(seconds, 0)).Seconds()) > 300 {
		return false
	}
	for _, theirs := range strings.Fields(sent) {
		if hmac.Equal([]byte(theirs), []byte(expected)) {
			return true
		}
	}
	return false
}

func receive(w http.ResponseWriter, r *http.Request) {
	var event map[string]any
	body, err := io.ReadAll(io.LimitReader(r.Body, 256*1024))
	if err != nil || !isAuthentic(r.Header, body) || json.Unmarshal(body, &event) != nil {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	// From the body, because only the standard format signs the id header.
	id, flat := event["correlation_id"].(string)
	if !flat {
		id, _ = event["id"].(string)
	}
	if _, repeat := seen.LoadOrStore(id, true); !repeat {
		time.AfterFunc(remember, func() { seen.Delete(id) })
		handle(event)
	}
	json.NewEncoder(w).Encode(map[string]string{"status": "ack", "correlation_id": id})
}

func main() {
	port := os.Getenv("PORT")
	if port == "" {
		port = "8787"
	}
	if secret == "" {
		log.Fatal("Set MCP_HOOKS_SECRET.")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("Listening at http://%s", listener.Addr())
	log.Fatal(http.Serve(listener, http.HandlerFunc(receive)))
}
