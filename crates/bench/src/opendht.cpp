// The workload of load.rs on OpenDHT: loopback only, with no public bootstrap and no rate limits.
// Arguments: peers, requests in flight, value bytes, milliseconds. Prints one round as JSON.

#include <opendht.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <random>
#include <thread>

using Clock = std::chrono::steady_clock;
using Done = std::function<void(bool)>;

// Fewer than the others get, because OpenDHT's can only be stored through the network.
constexpr uint64_t KEYS = 5000;

static std::vector<std::unique_ptr<dht::DhtRunner>> nodes;
static size_t value_bytes;

static dht::InfoHash key(uint64_t number) { return dht::InfoHash::get(std::to_string(number)); }

static dht::Blob value(uint64_t number) {
    dht::Blob bytes(value_bytes);
    for (size_t index = 0; index < value_bytes; index++) bytes[index] = (number >> (index % 8 * 8)) ^ index;
    return bytes;
}

static void get(dht::DhtRunner& node, uint64_t number, Done done) {
    auto answered = std::make_shared<bool>(false);
    auto finish = [=](bool right) {
        if (!std::exchange(*answered, true)) done(right);
    };
    // Returning false stops the search at the first value.
    dht::GetCallbackSimple first = [=](std::shared_ptr<dht::Value> found) {
        finish(found->data == value(number));
        return false;
    };
    node.get(key(number), first, dht::DoneCallbackSimple([=](bool) { finish(false); }));
}

static void put(dht::DhtRunner& node, uint64_t number, Done done) {
    node.put(key(number), dht::Value(value(number)), dht::DoneCallbackSimple(done));
}

// Keeps `in_flight` requests going for as long as `next` gives keys.
template <class Op, class Next>
static std::string run(Op op, size_t in_flight, Next next) {
    std::mutex mutex;
    std::condition_variable room;
    std::vector<double> times;
    std::mt19937_64 random(1);
    size_t open = 0, failed = 0;
    auto start = Clock::now();
    std::unique_lock lock(mutex);
    while (auto number = next()) {
        open++;
        lock.unlock();
        op(*nodes[random() % nodes.size()], *number, [&, asked = Clock::now()](bool right) {
            std::lock_guard guard(mutex);
            if (right) times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - asked).count());
            else failed++;
            open--;
            room.notify_one();
        });
        lock.lock();
        room.wait(lock, [&] { return open < in_flight; });
    }
    // Stragglers that wait out a timeout do not count against the rate.
    double per_second = times.size() / std::chrono::duration<double>(Clock::now() - start).count();
    room.wait(lock, [&] { return open == 0; });
    std::sort(times.begin(), times.end());
    return "{\"per_second\":" + std::to_string(per_second) + ",\"failed\":" + std::to_string(failed) +
           ",\"median_us\":" + std::to_string(times.empty() ? 0 : times[times.size() / 2]) + "}";
}

int main(int, char** arguments) {
    size_t peers = std::stoul(arguments[1]), in_flight = std::stoul(arguments[2]);
    value_bytes = std::stoul(arguments[3]);
    std::chrono::milliseconds time(std::stoul(arguments[4]));

    dht::DhtRunner::Config config;
    config.threaded = true;
    config.dht_config.node_config.max_req_per_sec = -1;
    config.dht_config.node_config.max_peer_req_per_sec = -1;
    config.bind4 = dht::SockAddr::resolve("127.0.0.1", "0").front();
    for (size_t index = 0; index < peers; index++) {
        nodes.push_back(std::make_unique<dht::DhtRunner>());
        nodes.back()->run(config, dht::DhtRunner::Context{});
        for (size_t earlier = 0; earlier < index; earlier++) nodes.back()->bootstrap(nodes[earlier]->getBound(AF_INET));
    }
    std::this_thread::sleep_for(std::chrono::seconds(2));

    uint64_t stored = 0;
    run(put, in_flight, [&] { return stored < KEYS ? std::optional(stored++) : std::nullopt; });
    std::mt19937_64 random(2);
    auto measure = [&](auto op, bool fresh_keys, size_t in_flight, auto time) {
        auto end = Clock::now() + time;
        // A put adds to a key's values, so puts get keys of their own.
        return run(op, in_flight, [&] { return Clock::now() < end ? std::optional(fresh_keys ? stored++ : random() % KEYS) : std::nullopt; });
    };
    auto gets = measure(get, false, in_flight, time), single_get = measure(get, false, 1, time / 2);
    auto puts = measure(put, true, in_flight, time), single_put = measure(put, true, 1, time / 2);
    std::printf("{\"get\":%s,\"put\":%s,\"single_get\":%s,\"single_put\":%s}\n", gets.c_str(), puts.c_str(), single_get.c_str(), single_put.c_str());
    std::fflush(stdout);
    std::_Exit(0);
}
