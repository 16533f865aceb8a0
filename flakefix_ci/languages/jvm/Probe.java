package flakefix;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Lists a module's tests, or runs some in a given order. It needs Java 8 and nothing else. */
public final class Probe {
    interface Framework {
        void list(List<Class<?>> classes) throws Exception;

        /** Runs tests of one class, given as key to id, with the class's own set-up around them once. */
        void run(Map<String, String> tests) throws Exception;
    }

    static final List<String> included = new ArrayList<>();
    static final List<String> excluded = new ArrayList<>();
    private static final Map<String, Long> started = new LinkedHashMap<>();
    private static OutputStream records;
    private static String loading = "";

    public static void main(String[] arguments) throws Exception {
        Hooks.install();
        records = new FileOutputStream(arguments[1], true);
        List<String> names = new ArrayList<>();
        List<String[]> order = new ArrayList<>();
        for (String line : Files.readAllLines(Paths.get(arguments[0]), StandardCharsets.UTF_8)) {
            String value = line.substring(line.indexOf(' ') + 1);
            if (line.startsWith("class ")) names.add(value);
            else if (line.startsWith("tag -")) excluded.add(value.substring(1));
            else if (line.startsWith("tag ")) included.add(value);
            else if (line.startsWith("run ")) order.add(value.split("\t", 2));
        }
        Framework platform = framework("OnPlatform"), four = framework("OnJUnit4");
        if (platform == null && four == null) throw new IllegalStateException("No JUnit is on the class path.");
        if (order.isEmpty()) {
            List<Class<?>> classes = load(names);
            if (platform != null) platform.list(classes);
            if (four != null) four.list(classes);
        }
        Map<String, String> visit = new LinkedHashMap<>();
        for (int i = 0; i < order.size(); i++) {
            String[] test = order.get(i), next = i + 1 < order.size() ? order.get(i + 1) : null;
            visit.put(test[1], test[0]);
            if (next == null || !owner(next[0]).equals(owner(test[0])) || visit.containsKey(next[1])) {
                loading(owner(test[0]));
                (test[1].startsWith("[engine:") ? platform : four).run(visit);
                loading("");
                visit = new LinkedHashMap<>();
            }
        }
        System.exit(0); // A test may have left a thread running.
    }

    private static Framework framework(String name) throws Exception {
        try {
            return (Framework) Class.forName("flakefix." + name).getDeclaredConstructor().newInstance();
        } catch (ClassNotFoundException absent) {
            return null;
        }
    }

    private static List<Class<?>> load(List<String> names) {
        List<Class<?>> classes = new ArrayList<>();
        for (String name : names) {
            try {
                classes.add(Class.forName(name, false, Probe.class.getClassLoader()));
            } catch (ClassNotFoundException | LinkageError noTest) {
                System.err.println(name + " does not load: " + noTest);
            }
        }
        return classes;
    }

    static String owner(String id) {
        return id.substring(0, id.indexOf("::"));
    }

    /** A class is loading, static initialisers and all, until a test starts or this is called with no name. */
    static synchronized void loading(String name) {
        if (!name.equals(loading)) write("loading", "file", name);
        loading = name;
    }

    static synchronized void start(String id) {
        loading("");
        started.put(id, System.nanoTime());
        write("start", "test", id);
    }

    static synchronized void end(String id, String status, Throwable error) {
        if (!started.containsKey(id)) start(id);
        String seconds = Double.toString((System.nanoTime() - started.remove(id)) / 1e9);
        StringWriter stack = new StringWriter();
        if (error != null) error.printStackTrace(new PrintWriter(stack));
        write("result", "test", id, "status", status, "seconds", seconds, "stack", stack.toString(),
            "error", error == null ? "" : error.getClass().getName(), "message", error == null ? "" : error.getMessage());
    }

    /** A failure of a class's set-up fails the tests that it kept from running. One of its tear-down is no test's. */
    static void endOfClass(String where, Iterable<String> unfinished, String status, Throwable error) {
        if (error != null && status.equals("failed") && !unfinished.iterator().hasNext()) {
            write("error", "where", where, "error", error.getClass().getName(), "message", error.getMessage());
        }
        for (String id : unfinished) end(id, status, error);
    }

    static synchronized void write(String record, String... fields) {
        StringBuilder line = new StringBuilder("{\"record\":\"" + record + "\"");
        for (int i = 0; i < fields.length; i++) {
            line.append(i % 2 == 0 ? ",\"" : ":\"");
            for (char each : (fields[i] == null ? "" : fields[i]).toCharArray()) {
                if (each < ' ' || each == '"' || each == '\\') {
                    line.append("\\u").append(Integer.toHexString(0x10000 | each).substring(1));
                } else {
                    line.append(each);
                }
            }
            line.append('"');
        }
        try {
            records.write(line.append("}\n").toString().getBytes(StandardCharsets.UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
