package flakefix;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;

/** The system properties, through which the hooks in the sources call. lab/instrumentation.py gives the formats. */
final class Hooks extends Properties {
    private static final long serialVersionUID = 1, MOST_PASSES = 200, COLLECT = 1;
    private static final String PREFIX = "_ffx.";
    private static final Map<String, List<long[]>> planned = new HashMap<>();
    private static final Map<String, Long> passes = new ConcurrentHashMap<>();
    private static OutputStream events;
    private static Random draws;

    static void install() throws IOException {
        String plan = System.getenv("_FLAKEFIX_HOOKS") + "0";
        if (!Files.exists(Paths.get(plan))) return;
        List<String> lines = Files.readAllLines(Paths.get(plan));
        long[] head = numbers(lines.remove(0));
        if (head[0] == 1) events = new FileOutputStream(plan + ".events", true);
        // The first numbers of generators with nearby seeds are alike.
        if (head[2] >= 0) draws = new Random(head[2] * 0x9E3779B97F4A7C15L);
        for (String line : lines) planned.computeIfAbsent(line.split(" ")[0], point -> new ArrayList<>()).add(numbers(line));
        Hooks hooks = new Hooks();
        hooks.putAll(System.getProperties());
        System.setProperties(hooks);
    }

    private static long[] numbers(String line) {
        return Arrays.stream(line.split(" ")).mapToLong(Long::parseLong).toArray();
    }

    @Override
    public String getProperty(String key) {
        if (!key.startsWith(PREFIX)) return super.getProperty(key);
        String point = key.substring(PREFIX.length());
        if (point.equals("draw")) return draws == null ? null : Long.toString(draws.nextLong());
        if (point.equals("uuid")) return draws == null ? null : uuid();
        if (point.indexOf('=') > 0) show(point.split("=", 2));
        else if (events != null || planned.containsKey(point)) reach(point);
        return null;
    }

    private static String uuid() {
        return new UUID(draws.nextLong() & ~0xF000L | 0x4000L, draws.nextLong() >>> 2 | Long.MIN_VALUE).toString();
    }

    private static void show(String[] numberAndValue) {
        String value = numberAndValue[1].substring(0, Math.min(300, numberAndValue[1].length())).replaceAll("\\s+", " ");
        if (passes.merge("l".concat(numberAndValue[0]), 1L, Long::sum) <= MOST_PASSES) log("l", numberAndValue[0], "\t".concat(value));
    }

    private static void reach(String point) {
        long count = passes.merge(point, 1L, Long::sum);
        if (count <= MOST_PASSES) log("r", point);
        for (long[] row : planned.getOrDefault(point, new ArrayList<>())) {
            if (count < row[2] || count > row[3]) continue;
            log("i", point);
            if (row[4] == COLLECT) System.gc();
            sleep(System.nanoTime() + 1000 * row[1]);
            log("c", point);
        }
    }

    /** A thread that the scheduler has set aside does not notice an interrupt until it runs again. */
    private static void sleep(long until) {
        try {
            TimeUnit.NANOSECONDS.sleep(until - System.nanoTime());
        } catch (InterruptedException interrupted) {
            sleep(until);
            Thread.currentThread().interrupt();
        }
    }

    private static void log(String mark, String point) {
        log(mark, point, "");
    }

    private static void log(String mark, String point, String value) {
        if (events == null) return;
        // A builder, since the JVM takes many milliseconds to link its first `+` of strings.
        StringBuilder line = new StringBuilder(mark).append(' ').append(point).append(' ').append(System.nanoTime());
        try {
            events.write(line.append(" 0 thread ").append(Thread.currentThread().hashCode()).append(value).append('\n').toString().getBytes());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
